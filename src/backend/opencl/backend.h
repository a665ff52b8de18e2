// The back end for OpenCL devices. It prints OpenCL C 1.2, and the device's driver (found by libOpenCL.so.1,
// which is opened on first use) compiles and launches it.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "backend/backend.h"
#include "backend/opencl/devices.h"

namespace convjit::opencl {

// `ordinal` counts list_devices(). An empty `target` picks the device's best.
std::shared_ptr<const Backend> make_backend(int ordinal, std::string_view target = {});
// Works in the context and on the device of the caller's cl_command_queue, which it retains.
std::shared_ptr<const Backend> adopt_queue(void* queue, std::string_view target = {});
// An address for the caller's cl_mem, which is retained as long as the result lives.
std::shared_ptr<void> adopt_buffer(const Backend& backend, void* buffer);

// Needs neither a device nor a driver. The kernel's arguments are a buffer and a 64-bit offset for each of
// Kernel::pointers, and then Kernel::parameters.
std::string print_opencl(const Kernel& kernel, const Target& target);

// A source that needs this build option names it in a comment.
constexpr std::string_view kLargeRegistersOption = "-cl-intel-256-GRF-per-thread";

}  // namespace convjit::opencl
