# The Python package. `cmake --install . --component python` lays it out as the wheel holds it.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# nanobind keeps to the stable ABI from Python 3.12 on.
nanobind_add_module(_native STABLE_ABI NB_DOMAIN convjit NB_SUPPRESS_WARNINGS native.cpp launch.cpp libtorch.cpp
                    torch_plans.cpp torch_run.cpp torch_choice.cpp torch_kernels.cpp torch_fused.cpp)
target_compile_definitions(_native PRIVATE CONVJIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE convjit_api OpenMP::OpenMP_CXX)
# The C++ interface stays inside the module, so that another copy of convjit in the process cannot mix with it.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

add_executable(convjit_command ${PROJECT_SOURCE_DIR}/cli/main.cpp)
target_link_libraries(convjit_command PRIVATE convjit_cli)
set_target_properties(convjit_command PROPERTIES OUTPUT_NAME convjit)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(convjit_command PROPERTIES INSTALL_RPATH $ORIGIN)

set(in_package COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _native DESTINATION convjit ${in_package})
install(TARGETS convjit_command DESTINATION convjit/lib ${in_package})
install(DIRECTORY convjit DESTINATION . ${in_package} PATTERN __pycache__ EXCLUDE)
install(DIRECTORY licenses DESTINATION convjit/lib ${in_package})

# The package's folder is also a prefix with the C library. A wheel holds no links, so its name has no version.
convjit_library(convjit_carried SHARED)
set_target_properties(convjit_carried PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS convjit_carried DESTINATION convjit/lib ${in_package})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION convjit ${in_package})
set(lib_to_include ../include)
configure_file(${PROJECT_SOURCE_DIR}/cmake/convjit.pc.in convjit.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/convjit.pc DESTINATION convjit/lib/pkgconfig ${in_package})

# torch.compile finds the back end by its entry point, which a wheel takes from pyproject.toml.
if(NOT SKBUILD)
  set(info ${CMAKE_CURRENT_BINARY_DIR}/convjit-${PROJECT_VERSION}.dist-info)
  file(WRITE ${info}/METADATA "Metadata-Version: 2.1\nName: convjit\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${info}/entry_points.txt "[torch_dynamo_backends]\nconvjit = convjit.torch._backend:compile_graph\n")
  install(DIRECTORY ${info} DESTINATION . ${in_package})
endif()

add_custom_target(convjit_python DEPENDS _native convjit_command convjit_carried)
if(TARGET convjit_provider_objects)
  convjit_provider(convjit_carried_provider convjit_carried)
  add_dependencies(convjit_python convjit_carried_provider)
  install(TARGETS convjit_carried_provider DESTINATION convjit/lib ${in_package})
endif()
include(Bundle.cmake)
