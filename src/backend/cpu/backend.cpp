#include "backend/cpu/backend.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>

#include "backend/cpu/compiler.h"
#include "backend/cpu/host.h"
#include "backend/cpu/launch.h"
#include "support/error.h"

namespace convjit {
namespace cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Target target) : target_(std::move(target)) {}

  const Target& target() const override { return target_; }
  std::string chip() const override { return host_chip(); }
  std::string compiler() const override { return compiler_name(); }

  std::string print(const Kernel& kernel) const override { return print_llvm(kernel, target_); }
  Binary compile(const std::string& source) const override { return {.bytes = compile_llvm(source)}; }

  std::shared_ptr<const Module> load(const Binary& binary, const Kernel& /*kernel*/) const override {
    return std::make_shared<LoadedObject>(binary.bytes);
  }

  std::unique_ptr<const Launch> bind(std::shared_ptr<const Module> module, const KernelCall& call,
                                     Cells cells) const override {
    ensure(call.shared_bytes <= target_.scratch_bytes(), "a kernel's shared memory fits the target");
    return make_launch(std::static_pointer_cast<const LoadedObject>(std::move(module)), call, cells,
                       target_.units, call.shared_bytes > 0 ? scratch() : nullptr);
  }

  std::shared_ptr<void> allocate(size_t bytes) const override {
    void* memory = nullptr;
    if (posix_memalign(&memory, 256, std::max<size_t>(bytes, 1)) != 0) {
      fail_device("the host is out of memory: {} bytes are needed; free some, or use a smaller batch", bytes);
    }
    return {memory, [](void* owned) { std::free(owned); }};
  }

  void upload(void* device, const void* host, size_t bytes) const override { copy(device, host, bytes); }
  void download(void* host, const void* device, size_t bytes) const override { copy(host, device, bytes); }
  void copy(void* to, const void* from, size_t bytes) const override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void synchronize(const Queue& /*queue*/) const override {}

  std::vector<double> time(const std::function<void(const Queue&)>& work, int repeats) const override {
    work({});
    std::vector<double> microseconds(repeats);
    for (double& elapsed : microseconds) {
      const auto start = std::chrono::steady_clock::now();
      work({});
      elapsed = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    }
    return microseconds;
  }

 private:
  std::shared_ptr<ScratchPool> scratch() const {
    const std::lock_guard lock(mutex_);
    // Enough for every processor to be inside a task, with as many again descheduled in one.
    const int slots = 2 * std::max(target_.units, static_cast<int>(std::thread::hardware_concurrency()));
    if (!scratch_) scratch_ = std::make_shared<ScratchPool>(slots, target_.scratch_bytes());
    return scratch_;
  }

  Target target_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<ScratchPool> scratch_;
};

}  // namespace
}  // namespace cpu

std::shared_ptr<const Backend> make_cpu_backend(std::string_view target, int threads) {
  Target chosen = cpu::host_target(target);
  if (threads > 0) chosen.units = threads;
  return std::make_shared<cpu::CpuBackend>(std::move(chosen));
}

}  // namespace convjit
