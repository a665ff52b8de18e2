// Host loops over all cores. Threads live only for the loop, so none idles or is lost across a fork.
#pragma once

#include <cstdint>
#include <functional>

namespace convjit {

// Calls work(begin, end) for consecutive pieces of [0, count), each of `grain` items but the last. A single
// piece runs on the calling thread. The first exception ends the loop and is rethrown.
void parallel_pieces(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work);

}  // namespace convjit
