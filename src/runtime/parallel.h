// Short-lived threads for planning and compiling. No thread outlives the call that started it.
#pragma once

#include <cstddef>
#include <functional>

namespace convjit {

int usable_cores();

// Calls work(i) for each i below `count`, on all cores. After an exception no further call starts, and
// the one with the lowest i is rethrown.
void for_each_parallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace convjit
