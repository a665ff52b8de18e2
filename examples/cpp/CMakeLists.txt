# Builds against an installed convjit: cmake -S examples/cpp -B DIR -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(convjit_examples LANGUAGES CXX)
find_package(convjit 0.1 REQUIRED)

add_executable(edges edges.cpp)
target_link_libraries(edges PRIVATE convjit::convjit)

add_executable(packed_weights packed_weights.cpp)
target_link_libraries(packed_weights PRIVATE convjit::static)

enable_testing()
add_test(NAME edges COMMAND edges)
add_test(NAME packed_weights COMMAND packed_weights)
