// The insides of the public handles, for the files that implement them.
#pragma once

#include "compile/build.h"
#include "compile/devices.h"
#include "compile/kernel_cache.h"
#include "convjit/convjit.hpp"

namespace convjit {

struct detail::DeviceState {
  explicit DeviceState(const OpenDevice& opened)
      : device(opened), cache(std::make_shared<const KernelCache>(opened.backend)) {}
  OpenDevice device;
  std::shared_ptr<const KernelCache> cache;
  int threads = 0;  // of the caller's pool; 0 follows the host's
  std::shared_ptr<const Exported> kernels;
};

struct detail::Access {
  static const DeviceState& state(const Device& device) { return *device.state_; }
  // A CPU's plans depend on its number of threads, which the host may have changed since it was opened.
  static bool is_stale(const Device& device);
  static Device as_it_is_now(const Device& device);
  static Device with_kernels(const Device& device, std::shared_ptr<const Exported> kernels);
  static std::shared_ptr<const Table>& table(TuningTable& handle) { return handle.table_; }
  static BuildOptions build_options(const Device& device, const Options& options);
};

}  // namespace convjit
