# The build for CONVJIT_SANITIZERS. It uses Clang, which compiles them twice as fast as GCC.
add_compile_options(-O1 -gline-tables-only -fsanitize=${CONVJIT_SANITIZERS} -fno-sanitize-recover=all
                    -Wno-deprecated-declarations # GCC's library warns of itself
                    "SHELL:-Xclang -fno-pch-timestamp")
add_compile_options(-fsanitize-ignorelist=${CMAKE_CURRENT_LIST_DIR}/sanitizer_ignores.txt)
add_link_options(-fsanitize=${CONVJIT_SANITIZERS})
if(CONVJIT_SANITIZERS STREQUAL "thread")
  add_link_options(LINKER:--allow-multiple-definition) # TSan's operator new overrides that of a test
endif()

# GCC's OpenMP without the pragmas, so that a kernel runs on its caller's threads alone: TSan cannot see how
# OpenMP's own threads synchronise. Clang reads GCC's omp.h but for an attribute's argument.
execute_process(COMMAND g++ -print-file-name= OUTPUT_VARIABLE gcc_folder OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
add_library(OpenMP::OpenMP_CXX INTERFACE IMPORTED)
target_compile_options(OpenMP::OpenMP_CXX INTERFACE -idirafter${gcc_folder}include "-D__malloc__(...)=__malloc__")
target_link_libraries(OpenMP::OpenMP_CXX INTERFACE ${gcc_folder}libgomp.so)
