# The programs that compare with oneDNN, which scripts/with_onednn builds and runs. The library never links it.
set(CONVJIT_ONEDNN "" CACHE PATH "A prefix that holds oneDNN, for the targets onednn_compare and test_onednn")

function(convjit_onednn_program name source)
  add_executable(${name} EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/${source})
  target_include_directories(${name} SYSTEM PRIVATE ${CONVJIT_ONEDNN}/include)
  # With the prefix first in the search path, both libraries share the OpenMP that oneDNN was built for.
  target_link_options(${name} PRIVATE -L${CONVJIT_ONEDNN}/lib LINKER:-rpath,${CONVJIT_ONEDNN}/lib)
  target_link_libraries(${name} PRIVATE convjit_cli dnnl ${ARGN})
endfunction()

if(CONVJIT_ONEDNN)
  convjit_onednn_program(onednn_compare bench/onednn_compare.cpp)
  find_package(GTest)
  if(GTest_FOUND)
    convjit_onednn_program(test_onednn tests/peer/onednn_test.cpp GTest::gtest_main)
    target_include_directories(test_onednn PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_compile_options(test_onednn PRIVATE -O0)
  endif()
endif()
