// Compiling, loading and launching kernels in one context.
#pragma once

#include <atomic>
#include <mutex>

#include "backend/backend.h"
#include "backend/opencl/devices.h"
#include "backend/opencl/memory.h"

namespace convjit::opencl {

// The queue on which kernels are timed, and the events of those that it has been given.
struct Timeline {
  std::mutex mutex;  // held by whoever times
  Owned owner;
  std::atomic<api::Handle> queue = nullptr;
  std::vector<Owned> events;
};

// Modules share it. Buffers need not, since OpenCL keeps a context for as long as anything in it.
struct Session {
  DeviceInfo device;
  api::Handle context = nullptr;
  api::Handle queue = nullptr;
  Owned context_reference, queue_reference;
  // Passes a pointer to unified or shared virtual memory, which only the context's owner can allocate.
  api::Status (*pass_pointer)(api::Handle, uint32_t, const void*) = nullptr;
  std::shared_ptr<Timeline> timeline = std::make_shared<Timeline>();
  std::shared_ptr<AddressSpace> addresses = std::make_shared<AddressSpace>();

  // The caller's queue, or else the default one. One that reorders work is an input error.
  api::Handle queue_of(const Queue& wanted) const;
};

// Runs `work` once more than `repeats` times, and returns the microseconds of all but the first run's
// kernels, by the device's own clock.
std::vector<double> time_kernels(const Session& session, const std::function<void(const Queue&)>& work,
                                 int repeats);

// A failure is a device error with the compiler's log.
Binary compile_source(const Session& session, const std::string& source, const std::string& options);
std::shared_ptr<const Module> load_module(std::shared_ptr<const Session> session, const Binary& binary,
                                          const Kernel& kernel);
std::unique_ptr<const Launch> bind_kernel(std::shared_ptr<const Module> module, const KernelCall& call,
                                          Cells cells);

}  // namespace convjit::opencl
