// Loading binaries, and launching their kernels with the arguments that entry.h describes.
#pragma once

#include "backend/backend.h"
#include "backend/cuda/driver.h"

namespace convjit::cuda {

// `shared_limit` is the most shared memory that the device gives a block.
std::shared_ptr<const Module> load_module(const Context& context, const Binary& binary, const Kernel& kernel,
                                          int64_t shared_limit);

std::unique_ptr<const Launch> bind_kernel(std::shared_ptr<const Module> module, const KernelCall& call,
                                          Cells cells);

}  // namespace convjit::cuda
