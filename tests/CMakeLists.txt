find_package(GTest REQUIRED)
find_library(RAPIDCHECK rapidcheck REQUIRED)
include(GoogleTest)

# One program per folder, which mirrors src/: `test_NAME` holds FOLDER/*.cpp, and links the given stages.
function(convjit_tests name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  list(TRANSFORM ARGN PREPEND convjit_)
  add_executable(test_${name} ${sources})
  target_include_directories(test_${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_definitions(test_${name} PRIVATE CONVJIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Tests spend their time in the library, and compile three times faster unoptimised.
  target_compile_options(test_${name} PRIVATE -O0)
  target_link_libraries(test_${name} PRIVATE ${ARGN} GTest::gmock_main ${RAPIDCHECK})
  if(CONVJIT_PRECOMPILE AND name STREQUAL "support")
    target_precompile_headers(test_support PRIVATE <gmock/gmock.h> <functional> <map> <optional> <set> <span> <variant>)
  elseif(CONVJIT_PRECOMPILE)
    target_precompile_headers(test_${name} REUSE_FROM test_support)
  endif()
  gtest_discover_tests(test_${name} DISCOVERY_MODE PRE_TEST
                       PROPERTIES ENVIRONMENT "CONVJIT_CACHE_DIR=")
endfunction()

foreach(stage support expr formula text ir search tune cli)
  convjit_tests(${stage} ${stage} ${stage})
endforeach()
# These write their problems as text.
foreach(stage layout problem reference tiling)
  convjit_tests(${stage} ${stage} ${stage} text)
endforeach()
# What these stages decide shows when the kernels run.
foreach(stage gemm outline plan schemes model compile check)
  convjit_tests(${stage} ${stage} check)
endforeach()
# The public interface is tested as users link it.
convjit_tests(api api shared)
# Missing and failing drivers and compilers, and forks.
convjit_tests(faults faults api)
add_subdirectory(faults)
foreach(backend cuda cpu sim)
  convjit_tests(${backend} backend/${backend} ${backend})
endforeach()
# The simulator says what a kernel should give, after the passes and on a GPU.
foreach(stage ir cuda)
  target_link_libraries(test_${stage} PRIVATE convjit_sim)
endforeach()
# The OpenCL printer gets the PTX printer's samples, and whole convolutions.
convjit_tests(opencl backend/opencl check)
target_sources(test_opencl PRIVATE backend/cuda/value_samples.cpp)
# Oclgrind reports races, divergent barriers and stray accesses, and then exits with 0 all the same.
find_file(OCLGRIND_DRIVER liboclgrind-rt-icd.so PATHS /usr/lib/oclgrind)
if(OCLGRIND_DRIVER)
  add_test(NAME Oclgrind COMMAND test_opencl --gtest_filter=*XeTextIsRight/pipeline:*XeTextIsRight/pairs:*PlainPipelineIsRight)
  set_tests_properties(
    Oclgrind PROPERTIES
    ENVIRONMENT "OCL_ICD_VENDORS=${OCLGRIND_DRIVER};OCLGRIND_DATA_RACES=1;OCLGRIND_UNIFORM_WRITES=1"
    FAIL_REGULAR_EXPRESSION "data race|divergence|Invalid|SKIPPED| 0 tests")
endif()

# The objects of the oldest LLVM that is supported must load too.
find_file(OLD_LLVM NAMES libLLVM-17.so.1 libLLVM-16.so.1 PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
if(OLD_LLVM)
  add_test(NAME OldLlvm COMMAND test_cpu --gtest_filter=Loading.*:Failures.NameTheirCause)
  set_tests_properties(OldLlvm PROPERTIES ENVIRONMENT CONVJIT_LLVM=${OLD_LLVM} FAIL_REGULAR_EXPRESSION " 0 tests")
endif()

# The fuzzers' seeds and findings, without libFuzzer. fuzz/run builds them with it.
convjit_tests(fuzz fuzz cli)

# Headers are searched under an empty root, as on a machine that lacks them.
add_test(NAME Configure.NamesEveryMissingHeader
         COMMAND ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR} -B ${CMAKE_CURRENT_BINARY_DIR}/no_headers -G ${CMAKE_GENERATOR}
                 -DCMAKE_FIND_ROOT_PATH=${CMAKE_CURRENT_BINARY_DIR}/no_headers -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY)
set_tests_properties(Configure.NamesEveryMissingHeader PROPERTIES
                     PASS_REGULAR_EXPRESSION "headers are missing.*libfmt-dev.*libxxhash-dev.*libcli11-dev.*libcereal-dev")
