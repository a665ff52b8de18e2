#include "backend/opencl/devices.h"

#include <algorithm>

#include "backend/opencl/loader.h"

namespace convjit::opencl {
namespace {

constexpr std::string_view kMatrixExtension = "cl_intel_subgroup_matrix_multiply_accumulate";
constexpr int kSmallestBlock = 256;  // threads, of the tilings that always exist
// Some compilers take a little local memory for themselves.
constexpr int64_t kReservedBytes = 1024;
// OpenCL does not tell a memory's speed. This is that of a laptop with LPDDR5X.
constexpr double kHostBytesPerUs = 1.3e5;

template <class Get, class... Arguments>
std::vector<api::Handle> list_handles(Get get, Arguments... arguments) {
  uint32_t count = 0;
  if (get(arguments..., 0, nullptr, &count) != api::kSuccess || count == 0) return {};
  std::vector<api::Handle> handles(count);
  if (get(arguments..., count, handles.data(), nullptr) != api::kSuccess) return {};
  return handles;
}

}  // namespace

bool DeviceInfo::has(std::string_view extension) const {
  const std::vector<std::string_view> names = split(extensions, ' ');
  return std::ranges::find(names, extension) != names.end();
}

DeviceInfo inspect(void* device) {
  const auto get = cl().clGetDeviceInfo;
  DeviceInfo info{
      .handle = device,
      .chip = ask_text(get, device, api::kName),
      .driver = format("{}, driver {}", ask_text(get, device, api::kVersion),
                       ask_text(get, device, api::kDriverVersion)),
      .extensions = ask_text(get, device, api::kExtensions),
      .is_gpu = (ask<api::Flags>(get, device, api::kType) & api::kGpu) != 0,
      .units = static_cast<int>(ask<uint32_t>(get, device, api::kUnits)),
      .max_threads = static_cast<int>(ask<size_t>(get, device, api::kMaxThreads)),
      .local_bytes = ask<int64_t>(get, device, api::kLocalBytes),
      .exact_division = (ask<api::Flags>(get, device, api::kFloatFeatures) & api::kExactDivision) != 0,
      .shared_virtual_memory = cl().clSetKernelArgSVMPointer != nullptr &&
                               ask<api::Flags>(get, device, api::kSharedVirtualMemory) != 0,
      .is_integrated = ask<uint32_t>(get, device, api::kSharesHostMemory) != 0,
      .megahertz = static_cast<int>(ask<uint32_t>(get, device, api::kClock))};
  if (info.has("cl_intel_required_subgroup_size")) {
    const std::vector<size_t> sizes = ask_list<size_t>(get, device, api::kSubGroupSizes);
    if (!sizes.empty()) info.smallest_sub_group = static_cast<int>(std::ranges::min(sizes));
  }
  if (info.has("cl_intel_device_attribute_query"))
    info.generation = static_cast<int>(ask<uint32_t>(get, device, api::kGeneration) >> 22);
  return info;
}

Result<std::vector<DeviceInfo>> list_devices() {
  const Result<const api::Loader*> loader = find_loader();
  if (!loader) return loader.rejection();
  std::vector<DeviceInfo> devices;
  for (const api::Handle platform : list_handles(cl().clGetPlatformIDs)) {
    for (const api::Handle device : list_handles(cl().clGetDeviceIDs, platform, api::kAllTypes)) {
      DeviceInfo info = inspect(device);
      const auto place = info.is_gpu ? std::ranges::find(devices, false, &DeviceInfo::is_gpu) : devices.end();
      devices.insert(place, std::move(info));
    }
  }
  if (devices.empty())
    return reject(
        "the OpenCL loader finds no device; it looks for drivers in /etc/OpenCL/vendors, or in "
        "OCL_ICD_VENDORS");
  return devices;
}

std::vector<std::string> targets_of(const DeviceInfo& device) {
  if (!device.is_gpu || !device.has("cl_intel_subgroups")) return {"opencl"};
  if (device.smallest_sub_group == 16 && device.generation >= 30) return {"xe3", "xe2", "opencl"};
  if (device.smallest_sub_group == 16) return {device.generation >= 20 ? "xe2" : "xe-hpc", "opencl"};
  if (device.smallest_sub_group != 8) return {"opencl"};
  if (device.has(kMatrixExtension)) return {"xe-hpg", "xe-lp", "opencl"};
  return {"xe-lp", "opencl"};
}

Target target_for(const DeviceInfo& device, std::string_view name) {
  const std::vector<std::string> names = targets_of(device);
  Target target = find_target(name.empty() ? names[0] : name);
  if (std::ranges::find(names, target.name) == names.end()) {
    fail_input("target '{}' does not run on {}, whose targets are {}", name, device.chip, join(names, ", "));
  }
  if (device.max_threads < kSmallestBlock) {
    fail_device("{} has work-groups of at most {} items; convjit needs {}", device.chip, device.max_threads,
                kSmallestBlock);
  }
  // Intel counts execution units, of which a core has 128 lanes' worth.
  target.units =
      std::max(1, names.size() > 1 ? device.units * device.smallest_sub_group / 128 : device.units);
  if (device.is_gpu && device.megahertz > 0) target.cycles_per_us = device.megahertz;
  if (device.is_gpu && device.is_integrated)
    target.memory_bytes_per_us = std::min(target.memory_bytes_per_us, kHostBytesPerUs);
  target.max_threads = std::min(target.max_threads, device.max_threads);
  target.shared_bytes = std::min(target.shared_bytes, device.local_bytes - kReservedBytes);
  std::erase_if(target.matrices, [&](const MatrixInstruction& matrix) {
    return !device.has(kMatrixExtension) ||
           (matrix.opcode == MatrixOpcode::Dpasw &&
            !device.has("cl_intel_subgroup_split_matrix_multiply_accumulate"));
  });
  for (MatrixInstruction& matrix : target.matrices)
    matrix.tf32 &= device.has(format("{}_tf32", kMatrixExtension));
  target.split_barriers &= device.has("cl_intel_split_work_group_barrier");
  target.block_messages &=
      device.has("cl_intel_subgroups_short") && device.has("cl_intel_subgroup_local_block_io");
  target.rectangle_messages &= device.has("cl_intel_subgroup_2d_block_io");
  target.float_atomics &= device.has("cl_ext_float_atomics");
  target.bf16_rounding &= device.has("cl_intel_bfloat16_conversions");
  return target;
}

}  // namespace convjit::opencl
