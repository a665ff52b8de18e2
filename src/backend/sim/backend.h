// The simulator as a back end: it interprets the IR of any target on the host, and checks as it goes.
//
// print() gives the IR's text, and device memory is host memory. Launch::run returns when the kernel has
// ended. A kernel that breaks a rule of the hardware, or whose result could depend on timing, throws an
// internal error that names the fault, the statement and the thread.
#pragma once

#include <cstdint>
#include <memory>

#include "backend/backend.h"

namespace convjit {

// `seed` picks the order in which blocks and warps run.
std::unique_ptr<Backend> make_sim_backend(Target target, uint64_t seed = 0);

}  // namespace convjit
