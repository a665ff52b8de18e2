# The comparison with oneDNN, which bench/onednn_compare builds and runs. The library never links oneDNN.
set(CONVJIT_ONEDNN "" CACHE PATH "A prefix that holds oneDNN, for the target onednn_compare")
if(CONVJIT_ONEDNN)
  add_executable(onednn_compare EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/onednn_compare.cpp)
  target_include_directories(onednn_compare SYSTEM PRIVATE ${CONVJIT_ONEDNN}/include)
  # With the prefix first in the search path, both libraries share the OpenMP that oneDNN was built for.
  target_link_options(onednn_compare PRIVATE -L${CONVJIT_ONEDNN}/lib LINKER:-rpath,${CONVJIT_ONEDNN}/lib)
  target_link_libraries(onednn_compare PRIVATE convjit_runtime dnnl)
endif()
