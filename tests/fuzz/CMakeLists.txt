# A project of its own, which `run` builds: the parsers and nothing more, under libFuzzer, ASan and UBSan.
cmake_minimum_required(VERSION 3.22)
project(convjit_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
include_directories(${root} ${root}/include ${root}/src ${root}/tests)
add_compile_definitions(_GLIBCXX_ASSERTIONS)

# What the parsers link but hardly run.
configure_file(${root}/cmake/builtin_table.cpp.in builtin_table.cpp @ONLY)
file(GLOB expressions CONFIGURE_DEPENDS ${root}/src/expr/*.cpp)
add_library(plain STATIC ${expressions} ${PROJECT_BINARY_DIR}/builtin_table.cpp ${root}/src/support/text.cpp
                         ${root}/src/support/hash.cpp ${root}/src/support/log.cpp
                         ${root}/src/support/parallel.cpp ${root}/src/support/cpu_quota.cpp)
set_source_files_properties(${root}/src/support/text.cpp ${root}/src/support/hash.cpp PROPERTIES COMPILE_OPTIONS -O1)

set(parsers
    cli/npy.cpp src/formula/*.cpp src/layout/*.cpp src/problem/*.cpp src/text/*.cpp src/compile/disk_cache.cpp
    src/compile/kernel_file.cpp src/gemm/buckets.cpp src/search/table.cpp src/search/twins.cpp
    src/support/elements.cpp src/support/error.cpp src/support/files.cpp
    src/support/scalar.cpp src/support/words.cpp src/tiling/tiling.cpp)
list(TRANSFORM parsers PREPEND ${root}/)
file(GLOB sources CONFIGURE_DEPENDS ${parsers} *_fuzzer.cpp)
set(CONVJIT_SANITIZERS fuzzer,address,undefined)
include(${root}/cmake/Sanitizers.cmake)
add_executable(fuzz ${sources} fuzzers.cpp)
target_link_libraries(fuzz PRIVATE plain)
