// The contract between the printer and the launcher. A kernel's arguments are, in order:
//
//   one tensor map of 128 bytes for each of Kernel::tensor_maps
//   an array of 64-bit addresses, one for each of Kernel::pointers, unless there are none
//   an array of Index values, one for each of Kernel::parameters, unless there are none
//
// All shared memory is dynamic. With no static part before it, it starts on a 1024-byte boundary.
#pragma once

#include <string>
#include <string_view>

#include "backend/cuda/assembly.h"
#include "ir/program.h"

namespace convjit::cuda {

constexpr std::string_view kPointersArgument = "pointers";
constexpr std::string_view kParametersArgument = "parameters";
constexpr std::string_view kSharedMemory = "shared_memory";

inline std::string entry_name(const Kernel& kernel) {
  return (kernel.name.starts_with("convjit_") ? "" : "convjit_") + identifier(kernel.name);
}

inline std::string tensor_map_argument(const Kernel& kernel, size_t map) {
  return "map" + std::to_string(map) + "_" + identifier(kernel.tensor_maps[map].name);
}

}  // namespace convjit::cuda
