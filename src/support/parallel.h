// Host loops over all cores. Threads live only for the loop, so none idles or is lost across a fork.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace convjit {

// Those that the process may run on, and no more than its CPU quota.
int usable_cores();

// Calls work(begin, end) for consecutive pieces of [0, count), each of `grain` items but the last. A single
// piece runs on the calling thread. The first exception ends the loop and is rethrown.
void parallel_pieces(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work);

// Calls work(i) for each item in parallel. It suits items that take milliseconds.
void for_each_parallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace convjit
