# Builds against an installed convjit: cmake -S examples/c -B DIR -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(convjit_c_example LANGUAGES C)
find_package(convjit 0.1 REQUIRED)

add_executable(smooth smooth.c)
target_link_libraries(smooth PRIVATE convjit::convjit)

enable_testing()
add_test(NAME smooth COMMAND smooth)
