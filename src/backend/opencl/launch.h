// Compiling, loading and launching kernels in one context.
#pragma once

#include "backend/backend.h"
#include "backend/opencl/devices.h"
#include "backend/opencl/memory.h"

namespace convjit::opencl {

// Modules share it. Buffers need not, since OpenCL keeps a context for as long as anything in it.
struct Session {
  DeviceInfo device;
  api::Handle context = nullptr;
  api::Handle queue = nullptr;
  Owned context_reference, queue_reference;
  bool takes_pointers = false;  // to shared virtual memory, which only the context's owner can allocate
  std::shared_ptr<AddressSpace> addresses = std::make_shared<AddressSpace>();

  // The caller's queue, or else the default one. One that reorders work is an input error.
  api::Handle queue_of(const Queue& wanted) const;
};

// A failure is a device error with the compiler's log.
Binary compile_source(const Session& session, const std::string& source, const std::string& options);
std::shared_ptr<const Module> load_module(std::shared_ptr<const Session> session, const Binary& binary,
                                          const Kernel& kernel);
std::unique_ptr<const Launch> bind_kernel(std::shared_ptr<const Module> module, const KernelCall& call,
                                          Cells cells);

}  // namespace convjit::opencl
