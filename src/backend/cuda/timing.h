// Times work as replays of a CUDA graph, which leaves the host's launch costs out.
#pragma once

#include "backend/backend.h"

namespace convjit::cuda {

// See Backend::time(). A context must be current.
std::vector<double> time_replays(const std::function<void(const Queue&)>& work, int repeats);

}  // namespace convjit::cuda
