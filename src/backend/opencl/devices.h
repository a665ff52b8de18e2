// What OpenCL says about its devices, and the target that follows from it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"
#include "target/target.h"

namespace convjit::opencl {

struct DeviceInfo {
  void* handle = nullptr;
  std::string chip;
  std::string driver;
  std::string extensions;  // separated by spaces
  bool is_gpu = false;
  int units = 1;
  int max_threads = 0;
  int64_t local_bytes = 0;
  bool exact_division = false;
  bool shared_virtual_memory = false;
  bool is_integrated = false;  // It has the host's memory.
  int megahertz = 0;
  int smallest_sub_group = 0;  // Intel's only, like the next
  int generation = 0;          // 12 for Xe, 20 for Xe2, 30 for Xe3

  bool has(std::string_view extension) const;
};

DeviceInfo inspect(void* device);

// The devices of all platforms, GPUs first, or why there are none. Creates no context.
Result<std::vector<DeviceInfo>> list_devices();

// The targets that a device runs, best first.
std::vector<std::string> targets_of(const DeviceInfo& device);

// With the device's counts, and without what its driver lacks. An empty name picks the best; one that the
// device cannot run is an input error.
Target target_for(const DeviceInfo& device, std::string_view name);

}  // namespace convjit::opencl
