cmake_minimum_required(VERSION 3.22)
project(convjit VERSION 0.1.0 LANGUAGES CXX)

option(CONVJIT_TESTS "Build the tests" OFF)
option(CONVJIT_PRECOMPILE "Precompile the standard headers, which shortens a first build" OFF)
option(CONVJIT_OPENMP "Run CPU kernels on OpenMP's threads where the caller brings no pool" ON)
option(CONVJIT_PYTHON "Build the Python package" OFF)
set(CONVJIT_SANITIZERS "" CACHE STRING "For Clang's -fsanitize, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Designated initialisers leave fields at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  if(CONVJIT_PRECOMPILE)
    # The header lies in the build folder. With relative paths, build/ and the wheel's folder share their objects.
    # Where no locale is set, Python sets one for the wheel's compiler.
    list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros,locale
         CCACHE_BASEDIR=${PROJECT_SOURCE_DIR})
  endif()
endif()

find_package(Threads REQUIRED)
if(CONVJIT_SANITIZERS)
  include(cmake/Sanitizers.cmake)
elseif(CONVJIT_OPENMP)
  find_package(OpenMP REQUIRED)
elseif(CONVJIT_PYTHON)
  message(FATAL_ERROR "The Python package shares PyTorch's threads, so it needs CONVJIT_OPENMP")
endif()
if(CONVJIT_OPENMP)
  set(openmp_library OpenMP::OpenMP_CXX)
  set(openmp_flag -fopenmp)
endif()

include(cmake/Headers.cmake)
include(cmake/Stages.cmake)
include(cmake/Products.cmake)
include(cmake/OneDnnCompare.cmake)

foreach(program fit_model latency lengths)
  add_executable(${program} EXCLUDE_FROM_ALL bench/${program}.cpp)
  target_link_libraries(${program} PRIVATE convjit_cli)
endforeach()

find_path(CONVJIT_ONNXRUNTIME_HEADERS onnxruntime_ep_c_api.h HINTS $ENV{ONNXRUNTIME_ROOT}
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session)
if(CONVJIT_ONNXRUNTIME_HEADERS AND NOT CONVJIT_SANITIZERS)
  add_subdirectory(onnxruntime)
endif()

if(CONVJIT_PYTHON)
  add_subdirectory(python)
endif()

if(CONVJIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
