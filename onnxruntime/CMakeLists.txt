# ONNX Runtime's plugin execution provider. It uses only the C interface, and does not link the runtime.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(convjit_provider_objects OBJECT ${sources})
target_include_directories(convjit_provider_objects PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(convjit_provider_objects SYSTEM PRIVATE ${CONVJIT_ONNXRUNTIME_HEADERS})
target_link_libraries(convjit_provider_objects PRIVATE convjit_headers)
target_compile_definitions(convjit_provider_objects PRIVATE FMT_HEADER_ONLY)

# Adds the provider as a module that finds the shared `library` in its own folder.
function(convjit_provider name library)
  add_library(${name} MODULE $<TARGET_OBJECTS:convjit_provider_objects>)
  target_link_libraries(${name} PRIVATE ${library} Threads::Threads)
  # Threads keep a workspace, whose destructor must outlive the runtime's use of the module.
  target_link_options(${name} PRIVATE LINKER:-z,defs,-z,nodelete,--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME convjit_onnxruntime LINKER_LANGUAGE CXX INSTALL_RPATH $ORIGIN)
endfunction()

convjit_provider(convjit_onnxruntime convjit_shared)
install(TARGETS convjit_onnxruntime DESTINATION ${CMAKE_INSTALL_LIBDIR})
