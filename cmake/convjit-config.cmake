# Defines convjit::convjit, the shared library, and convjit::static, which also needs these two packages.
if(CMAKE_CXX_COMPILER_LOADED)
  find_package(OpenMP QUIET COMPONENTS CXX)
endif()
find_package(Threads QUIET)
include(${CMAKE_CURRENT_LIST_DIR}/convjit-targets.cmake)
