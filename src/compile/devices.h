// Finds and opens devices by name. This is the only place that knows which back ends exist.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"

namespace convjit {

struct OpenDevice {
  std::string name;  // "cpu", "cuda:0", "opencl:0" or "sim"
  std::shared_ptr<const Backend> backend;
  bool simulated = false;
};

struct DeviceList {
  std::vector<std::string> names;     // the real ones, best first
  std::vector<std::string> absences;  // why there are no more
};

DeviceList find_devices();

// An empty name picks the best real device that belongs to the target's family; an empty target, the
// device's best. A CPU plans for `threads`, or if that is 0 for as many as the host has now.
OpenDevice open_device(std::string_view name, std::string_view target, int threads = 0);

// For callers who have a cl_command_queue, and cl_mem in its context.
OpenDevice open_opencl_queue(void* queue, std::string_view target);
std::shared_ptr<void> adopt_opencl_buffer(const OpenDevice& device, void* buffer);

// A kernel as the target's compiler would get it. It needs no device.
struct Source {
  std::string text;
  std::string_view comment;    // what starts one
  std::string_view extension;  // of a file that holds it
};
Source print_source(const Kernel& kernel, const Target& target);

}  // namespace convjit
