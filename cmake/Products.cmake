# What users get: the program, the library in both forms, and the files that find it once installed.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# All of cli/ but main(), so that tests can link it.
file(GLOB cli_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(convjit_cli STATIC ${cli_sources})
target_include_directories(convjit_cli PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(convjit_cli PUBLIC convjit_api)
set_property(SOURCE ${PROJECT_SOURCE_DIR}/cli/settings.cpp ${PROJECT_SOURCE_DIR}/src/api/c_api.cpp
             PROPERTY COMPILE_DEFINITIONS CONVJIT_VERSION="${PROJECT_VERSION}")

add_executable(convjit ${PROJECT_SOURCE_DIR}/cli/main.cpp)
target_link_libraries(convjit PRIVATE convjit_cli)

get_property(stage_objects GLOBAL PROPERTY CONVJIT_STAGE_OBJECTS)
function(convjit_library library kind)
  add_library(${library} ${kind} ${stage_objects})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(${library} INTERFACE cxx_std_20)
  target_link_libraries(${library} PRIVATE ${openmp_library} Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME convjit LINKER_LANGUAGE CXX)
  if(kind STREQUAL SHARED)
    # Hidden visibility does not reach the standard library's templates.
    target_link_options(${library} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
    set_target_properties(${library} PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  endif()
endfunction()
convjit_library(convjit_shared SHARED)
convjit_library(convjit_static STATIC)
set_target_properties(convjit_static PROPERTIES EXPORT_NAME static)
set_target_properties(convjit_shared PROPERTIES EXPORT_NAME convjit VERSION ${PROJECT_VERSION}
                                                SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
add_library(convjit::convjit ALIAS convjit_shared)
add_library(convjit::static ALIAS convjit_static)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/convjit)
install(TARGETS convjit)
install(TARGETS convjit_shared convjit_static EXPORT convjit-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/convjit TYPE INCLUDE)
install(EXPORT convjit-targets NAMESPACE convjit:: DESTINATION ${package_folder})
write_basic_package_version_file(convjit-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/convjit-config.cmake ${PROJECT_BINARY_DIR}/convjit-config-version.cmake
        DESTINATION ${package_folder})

# Relative to the file itself, so that it holds under any `--prefix`.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/convjit.pc.in convjit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/convjit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
