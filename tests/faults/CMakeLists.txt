# One library stands in for the NVIDIA driver and, under a second name, for its compiler.
add_library(mock_cuda SHARED mock/mock_cuda.cpp)
set(mock_folder ${CMAKE_CURRENT_BINARY_DIR}/mock)
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
                                           LIBRARY_OUTPUT_DIRECTORY ${mock_folder})
target_include_directories(mock_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
# Its handles have types of their own, and UBSan would refuse the calls that pass them as void*.
target_compile_options(mock_cuda PRIVATE -O0 -fno-sanitize=undefined)
file(MAKE_DIRECTORY ${mock_folder})
file(CREATE_LINK libcuda.so.1 ${mock_folder}/libnvidia-ptxjitcompiler.so.1 SYMBOLIC)

add_dependencies(test_faults mock_cuda)
target_compile_definitions(test_faults PRIVATE CONVJIT_MOCK_DIR="${mock_folder}"
                                               $<$<CONFIG:Sanitized>:CONVJIT_SANITIZED>)
