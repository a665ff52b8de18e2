// The back end for NVIDIA GPUs. It prints PTX, and the driver (libcuda.so.1, opened on first use)
// compiles and launches it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "support/error.h"

namespace convjit::cuda {

struct DeviceInfo {
  int ordinal = 0;
  std::string chip;    // "NVIDIA H100 80GB HBM3"
  std::string target;  // the best that it runs; empty if the chip is older than all targets
  int capability = 0;  // 90 for compute capability 9.0
  int units = 0;
  int64_t memory_bytes = 0;
};

// The GPUs in the driver's order, or why there are none. Creates no context.
Result<std::vector<DeviceInfo>> list_devices();

// An empty `target` picks the device's best. A target that the device cannot run is an input error; a
// missing driver or device is a device error.
std::shared_ptr<const Backend> make_backend(int ordinal, std::string_view target = {});

// Needs neither a device nor a driver.
std::string print_ptx(const Kernel& kernel, const Target& target);

}  // namespace convjit::cuda
