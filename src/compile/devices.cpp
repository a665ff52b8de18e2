#include "compile/devices.h"

#include <algorithm>

#include "backend/cpu/backend.h"
#include "backend/cuda/backend.h"
#include "backend/opencl/backend.h"
#include "backend/sim/backend.h"
#include "support/error.h"
#include "support/log.h"
#include "support/words.h"

namespace convjit {
namespace {

constexpr std::string_view kSimulatedByDefault = "sm_90a";

DeviceList find_native_devices() {
  DeviceList list;
  if (const auto gpus = cuda::list_devices()) {
    for (const cuda::DeviceInfo& gpu : *gpus) {
      const std::string name = format("cuda:{}", gpu.ordinal);
      if (gpu.target.empty()) {
        list.absences.push_back(format("{}: the {} is older than every target", name, gpu.chip));
      } else {
        list.names.push_back(name);
      }
    }
  } else {
    list.absences.push_back("cuda: " + gpus.rejection().reason);
  }
  list.names.emplace_back("cpu");
  return list;
}

std::string opencl_gpu_for(std::string_view target) {
  const auto devices = opencl::list_devices();
  for (size_t i = 0; devices && i < devices->size() && (*devices)[i].is_gpu; i++) {
    const std::vector<std::string> targets = opencl::targets_of((*devices)[i]);
    if (std::ranges::find(targets, target) != targets.end()) return format("opencl:{}", i);
  }
  fail_device("target {} needs a GPU, or the device 'sim' to simulate one; {}", target,
              devices ? "no OpenCL GPU runs it" : devices.rejection().reason);
}

// OpenCL's drivers are loaded only when its device or one of its targets is asked for.
std::string default_device(std::string_view target) {
  if (target.empty()) {
    const DeviceList devices = find_native_devices();
    if (!devices.absences.empty())
      log_note("the default device is {}; {}", devices.names.front(), join(devices.absences, "; "));
    return devices.names.front();
  }
  if (find_target(target).family == Family::Cpu) return "cpu";
  if (find_target(target).family == Family::OpenCl) return opencl_gpu_for(target);
  const DeviceList devices = find_native_devices();
  if (devices.names.front() != "cpu") return devices.names.front();
  fail_device("target {} needs a GPU, or the device 'sim' to simulate one; {}", target,
              join(devices.absences, "; "));
}

}  // namespace

DeviceList find_devices() {
  DeviceList list = find_native_devices();
  if (const auto devices = opencl::list_devices()) {
    for (size_t i = 0; i < devices->size(); i++) list.names.push_back(format("opencl:{}", i));
  } else {
    list.absences.push_back("opencl: " + devices.rejection().reason);
  }
  return list;
}

OpenDevice open_opencl_queue(void* queue, std::string_view target) {
  return {"opencl", opencl::adopt_queue(queue, target)};
}

std::shared_ptr<void> adopt_opencl_buffer(const OpenDevice& device, void* buffer) {
  return opencl::adopt_buffer(*device.backend, buffer);
}

OpenDevice open_device(std::string_view name, std::string_view target, int threads) {
  const std::string wanted = name.empty() ? default_device(target) : lower_case(name);
  if (wanted == "cpu") return {wanted, make_cpu_backend(target, threads)};
  if (wanted == "sim") {
    return {wanted, make_sim_backend(find_target(target.empty() ? kSimulatedByDefault : target)), true};
  }
  const std::vector<std::string_view> parts = split(wanted, ':');
  const int64_t ordinal = parts.size() == 2 ? to_integer(parts[1]).value_or(-1) : 0;
  if ((parts[0] == "cuda" || parts[0] == "opencl") && parts.size() <= 2 && ordinal >= 0 &&
      ordinal < 1 << 16) {
    const auto make = parts[0] == "cuda" ? cuda::make_backend : opencl::make_backend;
    return {format("{}:{}", parts[0], ordinal), make(static_cast<int>(ordinal), target)};
  }
  constexpr std::string_view kKinds[] = {"cpu", "cuda", "opencl", "sim"};
  fail_input(
      "device {} is not cpu, cuda, cuda:N, opencl, opencl:N or sim{}", quote(name),
      wanted == "gpu" ? "; did you mean 'cuda'?" : suggestion(parts[0] == "gpu" ? "cuda" : wanted, kKinds));
}

Source print_source(const Kernel& kernel, const Target& target) {
  switch (target.family) {
    case Family::Cuda: return {cuda::print_ptx(kernel, target), "//", "ptx"};
    case Family::OpenCl: return {opencl::print_opencl(kernel, target), "//", "cl"};
    case Family::Cpu: return {print_llvm(kernel, target), ";", "ll"};
  }
  fail_internal("no back end prints target {}", target.name);
}

}  // namespace convjit
