# `fuzz_NAME` is NAME_fuzzer.cpp, linked with the stage that holds its parser. `run` builds and starts them.
function(convjit_fuzzer name stage)
  add_executable(fuzz_${name} ${name}_fuzzer.cpp)
  target_link_libraries(fuzz_${name} PRIVATE convjit_${stage})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

convjit_fuzzer(batch problem)
convjit_fuzzer(descriptor problem)
convjit_fuzzer(tag layout)
