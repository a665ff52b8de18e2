#include "backend/cuda/backend.h"

#include <algorithm>

#include "backend/cuda/compiler.h"
#include "backend/cuda/launch.h"
#include "backend/cuda/rates.h"
#include "backend/cuda/timing.h"

namespace convjit::cuda {
namespace {

api::Address address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

int device_handle(int ordinal) {
  int device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "open a GPU");
  return device;
}

int attribute(int device, int which) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device), "read a GPU's properties");
  return value;
}

// The best first. Code for sm_90a runs on no later chip.
std::vector<std::string> targets_of(int capability) {
  std::vector<std::string> names;
  for (const std::string& name : target_names()) {
    const int least = find_target(name).capability;
    if (least != 0 && (name.ends_with('a') ? capability == least : capability >= least))
      names.push_back(name);
  }
  return names;
}

DeviceInfo inspect(int ordinal) {
  const int device = device_handle(ordinal);
  char chip[256] = {};
  check(driver().cuDeviceGetName(chip, sizeof(chip) - 1, device), "read a GPU's name");
  size_t memory = 0;
  check(driver().cuDeviceTotalMem(&memory, device), "read a GPU's memory size");
  const int capability =
      10 * attribute(device, api::kCapabilityMajor) + attribute(device, api::kCapabilityMinor);
  const std::vector<std::string> targets = targets_of(capability);
  return {.ordinal = ordinal,
          .chip = chip,
          .target = targets.empty() ? "" : targets[0],
          .capability = capability,
          .units = attribute(device, api::kUnits),
          .memory_bytes = static_cast<int64_t>(memory)};
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(DeviceInfo info, Target target)
      : info_(std::move(info)), target_(std::move(target)), context_{.device = device_handle(info_.ordinal)} {
    target_.units = info_.units;
    target_.threads_per_unit = attribute(context_.device, api::kThreadsPerUnit);
    target_.shared_bytes = attribute(context_.device, api::kSharedBytesPerBlock);
    target_.shared_bytes_per_unit = attribute(context_.device, api::kSharedBytesPerUnit);
    target_.cache_bytes = attribute(context_.device, api::kCacheBytes);
    // Graphs can capture a dependent launch from CUDA 12.3 on.
    if (driver().version < 12030) target_.dependent_launch = false;
    // A wgmma of u8 by s8 needs PTX 8.4, and so does an mma.sync of fp8.
    for (MatrixInstruction& matrix : target_.matrices)
      (matrix.opcode == MatrixOpcode::Wgmma ? matrix.mixed_signs : matrix.fp8) &= driver().version >= 12040;
    target_ =
        with_rates(std::move(target_), {.name = info_.chip,
                                        .capability = info_.capability,
                                        .kilohertz = attribute(context_.device, api::kClock),
                                        .memory_kilohertz = attribute(context_.device, api::kMemoryClock),
                                        .memory_bus_bits = attribute(context_.device, api::kMemoryBus)});
    // Never released: memory and modules may outlive this object, and a new context takes long to make.
    check(driver().cuDevicePrimaryCtxRetain(&context_.primary, context_.device), "create a CUDA context");
  }

  const Target& target() const override { return target_; }
  std::string chip() const override { return info_.chip; }

  std::string compiler() const override {
    const std::string name = compiler_name();
    return name.empty() ? "" : format("{} of CUDA {} for {}", name, driver().version, architecture());
  }

  std::string print(const Kernel& kernel) const override { return print_ptx(kernel, target_); }
  Binary compile(const std::string& source) const override { return compile_ptx(source, architecture()); }

  std::shared_ptr<const Module> load(const Binary& binary, const Kernel& kernel) const override {
    return load_module(context_, binary, kernel, target_.shared_bytes);
  }

  std::unique_ptr<const Launch> bind(std::shared_ptr<const Module> module, const KernelCall& call,
                                     Cells cells) const override {
    return bind_kernel(std::move(module), call, cells);
  }

  std::shared_ptr<void> allocate(size_t bytes) const override {
    const SetupScope scope(context_);
    api::Address address = 0;
    const api::Status status = driver().cuMemAlloc(&address, std::max<size_t>(bytes, 1));
    if (status == api::kOutOfMemory) {
      size_t free = 0;
      size_t total = 0;
      driver().cuMemGetInfo(&free, &total);
      fail_device(
          "{} is out of memory: {} bytes are needed, and {} of {} are free; free some, or use a smaller "
          "batch or workspace_limit",
          info_.chip, bytes, free, total);
    }
    check(status, "allocate GPU memory");
    return {reinterpret_cast<void*>(address),  // NOLINT(performance-no-int-to-ptr)
            [context = context_](void* memory) {
              release(context, [&](const api::Driver& cuda) { cuda.cuMemFree(address_of(memory)); });
            }};
  }

  void upload(void* device, const void* host, size_t bytes) const override {
    transfer(bytes, "copy to the GPU",
             [&] { return driver().cuMemcpyHtoD(address_of(device), host, bytes); });
  }

  void download(void* host, const void* device, size_t bytes) const override {
    transfer(bytes, "copy from the GPU",
             [&] { return driver().cuMemcpyDtoH(host, address_of(device), bytes); });
  }

  void copy(void* to, const void* from, size_t bytes) const override {
    transfer(bytes, "copy on the GPU",
             [&] { return driver().cuMemcpyDtoD(address_of(to), address_of(from), bytes); });
  }

  void synchronize(const Queue& queue) const override {
    const ContextScope scope(context_);
    check(driver().cuStreamSynchronize(queue.stream), "finish the GPU's work");
  }

  std::vector<double> time(const std::function<void(const Queue&)>& work, int repeats) const override {
    const ContextScope scope(context_);
    return time_replays(work, repeats);
  }

 private:
  // PTX for the other targets is compiled for the chip at hand.
  std::string architecture() const {
    return target_.name.ends_with('a') ? target_.name : format("sm_{}", info_.capability);
  }

  // The driver's copies may return before they are complete.
  template <class Copy>
  void transfer(size_t bytes, const char* action, Copy start) const {
    if (bytes == 0) return;
    const ContextScope scope(context_);
    check(start(), action);
    check(driver().cuStreamSynchronize(nullptr), action);
  }

  DeviceInfo info_;
  Target target_;
  Context context_;
};

}  // namespace

Result<std::vector<DeviceInfo>> list_devices() {
  const Result<const api::Driver*> found = find_driver();
  if (!found) return found.rejection();
  std::vector<DeviceInfo> devices;
  try {
    int count = 0;
    check((*found)->cuDeviceGetCount(&count), "count the GPUs");
    for (int ordinal = 0; ordinal < count; ordinal++) devices.push_back(inspect(ordinal));
  } catch (const Error& error) {
    return Rejection{error.what()};
  }
  if (devices.empty()) return reject("the NVIDIA driver finds no GPU");
  return devices;
}

std::shared_ptr<const Backend> make_backend(int ordinal, std::string_view target) {
  const Result<std::vector<DeviceInfo>> devices = list_devices();
  if (!devices) fail(Error::Kind::Device, devices.rejection().reason);
  if (ordinal < 0 || ordinal >= std::ssize(*devices)) {
    fail_device("there is no device cuda:{}; the last is cuda:{}", ordinal, devices->size() - 1);
  }
  const DeviceInfo& info = (*devices)[ordinal];
  const std::vector<std::string> targets = targets_of(info.capability);
  if (targets.empty()) {
    fail_device("{} has compute capability {}.{}; convjit needs 8.0 or newer", info.chip,
                info.capability / 10, info.capability % 10);
  }
  Target chosen = find_target(target.empty() ? targets[0] : target);
  if (std::ranges::find(targets, chosen.name) == targets.end()) {
    fail_input("target '{}' does not run on {}, whose targets are {}", target, info.chip,
               join(targets, ", "));
  }
  return std::make_shared<CudaBackend>(info, std::move(chosen));
}

}  // namespace convjit::cuda
