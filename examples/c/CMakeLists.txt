# Builds against an installed convjit: cmake -S examples/c -B DIR -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(convjit_c_example LANGUAGES C)
find_package(convjit 0.1 REQUIRED)

foreach(example smooth lengths)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE convjit::convjit)
endforeach()

find_program(CONVJIT_COMMAND convjit REQUIRED)
add_custom_command(TARGET lengths POST_BUILD
                   COMMAND ${CONVJIT_COMMAND} export --out=filter.kernels --device=cpu --range=iw50..50000
                           --dir=FWD_I --stag=nwc --dtag=nwc mb1_ic8oc8_iw50kw3pw1)

enable_testing()
add_test(NAME smooth COMMAND smooth)
# With LLVM out of reach and no cache, the kernels can come only from the file.
add_test(NAME lengths COMMAND lengths filter.kernels)
add_test(NAME lengths_needs_the_file COMMAND lengths)
set_tests_properties(lengths lengths_needs_the_file PROPERTIES ENVIRONMENT "CONVJIT_LLVM=/absent;CONVJIT_CACHE_DIR=")
set_tests_properties(lengths_needs_the_file PROPERTIES PASS_REGULAR_EXPRESSION "needs LLVM")
