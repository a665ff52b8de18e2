# One static library per folder of src/. Each links only the stages that it may include, so that a
# stage's tests build without the rest.
add_library(convjit_base INTERFACE)
target_include_directories(convjit_base INTERFACE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(convjit_base INTERFACE convjit_headers Threads::Threads ${CMAKE_DL_LIBS})

function(convjit_precompile name)
  # A precompiled header suits only the flags that it was made with, and cpu has OpenMP's.
  if(name MATCHES "^(support|cpu)$")
    target_precompile_headers(convjit_${name} PRIVATE <algorithm> <array> <cmath> <functional> <map> <memory>
                              <numeric> <optional> <set> <span> <string> <unordered_map> <variant> <vector>)
  else()
    target_precompile_headers(convjit_${name} REUSE_FROM convjit_support)
  endif()
endfunction()

# A stage owns its subfolders, unless they are stages too.
function(convjit_stage name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp)
  if(name STREQUAL "backend")
    list(FILTER sources INCLUDE REGEX "/backend/[^/]*$")
  endif()
  list(TRANSFORM ARGN PREPEND convjit_)
  if(sources)
    add_library(convjit_${name} STATIC ${sources})
    target_link_libraries(convjit_${name} PUBLIC ${ARGN})
    set_property(GLOBAL APPEND PROPERTY CONVJIT_STAGE_OBJECTS $<TARGET_OBJECTS:convjit_${name}>)
    if(CONVJIT_PRECOMPILE)
      convjit_precompile(${name})
    endif()
  else()
    add_library(convjit_${name} INTERFACE)
    target_link_libraries(convjit_${name} INTERFACE ${ARGN})
  endif()
endfunction()

convjit_stage(support support base)
convjit_stage(expr expr support)
convjit_stage(layout layout expr)
convjit_stage(formula formula support)
convjit_stage(problem problem layout formula)
convjit_stage(text text problem)
convjit_stage(reference reference problem)
convjit_stage(target target layout)
convjit_stage(ir ir target)
convjit_stage(gemm gemm problem)
convjit_stage(tiling tiling gemm target)
convjit_stage(outline outline tiling)
convjit_stage(plan plan outline)
convjit_stage(schemes schemes outline)
convjit_stage(model model outline)
convjit_stage(search search plan schemes model text)
convjit_stage(lower lower plan ir)
convjit_stage(backend backend ir)
convjit_stage(cuda backend/cuda backend)
convjit_stage(cpu backend/cpu backend)
target_link_libraries(convjit_cpu PRIVATE ${openmp_library})
if(NOT CONVJIT_OPENMP)
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/backend/cpu/threads.cpp PROPERTY COMPILE_DEFINITIONS CONVJIT_NO_OPENMP)
endif()
convjit_stage(opencl backend/opencl backend)
convjit_stage(sim backend/sim backend)
# The interpreter keeps values of all types in one array of bytes, rounds every operation as the IR says, and
# spends its time in short loops of unknown length, which GCC vectorises only at -O3.
target_compile_options(convjit_sim PRIVATE -fno-strict-aliasing -ffp-contract=off $<$<CONFIG:Release>:-O3>)
convjit_stage(compile compile search lower cuda cpu opencl sim)
convjit_stage(check check compile reference)
convjit_stage(tune tune check)
convjit_stage(api api tune)

target_include_directories(convjit_model PUBLIC ${PROJECT_SOURCE_DIR})  # for the fitted costs in data/
set(table_file ${PROJECT_SOURCE_DIR}/data/builtin_table.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${table_file})
file(READ ${table_file} builtin_table)
configure_file(${CMAKE_CURRENT_LIST_DIR}/builtin_table.cpp.in builtin_table.cpp @ONLY)
target_sources(convjit_search PRIVATE ${PROJECT_BINARY_DIR}/builtin_table.cpp)

file(GLOB_RECURSE identified CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.cpp ${PROJECT_SOURCE_DIR}/src/*.h
     ${PROJECT_SOURCE_DIR}/include/*.hpp ${PROJECT_SOURCE_DIR}/data/*)
add_custom_command(OUTPUT ${PROJECT_BINARY_DIR}/build_id.cpp DEPENDS ${identified}
                   COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUT=${PROJECT_BINARY_DIR}/build_id.cpp
                           -P ${CMAKE_CURRENT_LIST_DIR}/BuildId.cmake)
target_sources(convjit_compile PRIVATE ${PROJECT_BINARY_DIR}/build_id.cpp)
