// Runs a kernel's blocks, split evenly into one contiguous range per thread.
#pragma once

#include "backend/cpu/loader.h"
#include "backend/cpu/scratch.h"

namespace convjit::cpu {

// A pool of the caller's gets up to `threads` tasks. `scratch` may be null if the kernel has no shared
// memory.
std::unique_ptr<const Launch> make_launch(std::shared_ptr<const LoadedObject> code, const KernelCall& call,
                                          Cells cells, int threads, std::shared_ptr<ScratchPool> scratch);

}  // namespace convjit::cpu
