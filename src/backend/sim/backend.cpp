#include "backend/sim/backend.h"

#include <chrono>
#include <cstring>
#include <new>

#include "backend/sim/machine.h"
#include "backend/sim/requirements.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "support/error.h"

namespace convjit {
namespace {

struct SimModule final : Module {
  explicit SimModule(Kernel loaded) : kernel(std::move(loaded)) {}

  // The code that was loaded, with the sizes of another kernel of the same text.
  Kernel launched_as(const KernelCall& call, Cells cells) const {
    const auto value = [&](Cell cell) { return Expr(cells[cell]); };
    Kernel launched = kernel;
    launched.blocks = value(call.blocks);
    for (size_t i = 0; i < launched.pointers.size(); i++) {
      const KernelCall::Pointer& given = call.pointers.at(i);
      launched.pointers[i] = {given.name, given.argument, value(given.offset), value(given.span),
                              kernel.pointers[i].written};
    }
    for (size_t i = 0; i < launched.tensor_maps.size(); i++)
      launched.tensor_maps[i] = with_sizes(call.tensor_maps.at(i), value);
    for (size_t i = 0; i < launched.parameters.size(); i++)
      launched.parameters[i].value = value(call.parameters.at(i));
    return launched;
  }

  Kernel kernel;
};

class SimLaunch final : public Launch {
 public:
  SimLaunch(Kernel kernel, Target target, uint64_t seed)
      : kernel_(std::move(kernel)), target_(std::move(target)), seed_(seed) {
    verify(kernel_);
    code_ = sim::assemble(kernel_, target_.lanes);
    sim::check_requirements(kernel_, code_, target_);
    sim::check_promises(kernel_);
  }

  void run(std::span<void* const> arguments, const Queue& /*queue*/) const override {
    sim::Machine::launch(kernel_, code_, target_, arguments, seed_);
  }

 private:
  Kernel kernel_;
  Target target_;
  uint64_t seed_;
  sim::Bytecode code_;
};

class SimBackend final : public Backend {
 public:
  SimBackend(Target target, uint64_t seed) : target_(std::move(target)), seed_(seed) {}

  const Target& target() const override { return target_; }
  std::string chip() const override { return "simulated " + target_.name; }
  std::string compiler() const override { return ""; }

  // Kernels share a module only if they also rely on the same promises, which each launch is checked against.
  std::string print(const Kernel& kernel) const override {
    return to_string(kernel) + sim::promises_text(kernel);
  }
  Binary compile(const std::string& source) const override { return {source}; }

  // The bytecode holds the sizes as constants, so all the work falls to bind().
  std::shared_ptr<const Module> load(const Binary& /*binary*/, const Kernel& kernel) const override {
    return std::make_shared<SimModule>(kernel);
  }

  std::unique_ptr<const Launch> bind(std::shared_ptr<const Module> module, const KernelCall& call,
                                     Cells cells) const override {
    return std::make_unique<SimLaunch>(static_cast<const SimModule&>(*module).launched_as(call, cells),
                                       target_, seed_);
  }

  std::shared_ptr<void> allocate(size_t bytes) const override {
    static constexpr std::align_val_t kAlignment{256};
    void* const memory = operator new(bytes, kAlignment, std::nothrow);
    if (memory == nullptr) fail_device("sim: cannot allocate {} bytes", bytes);
    return {memory, [](void* pointer) { operator delete(pointer, kAlignment); }};
  }

  void upload(void* device, const void* host, size_t bytes) const override { copy(device, host, bytes); }
  void download(void* host, const void* device, size_t bytes) const override { copy(host, device, bytes); }
  void copy(void* to, const void* from, size_t bytes) const override {
    if (bytes != 0) std::memmove(to, from, bytes);
  }
  void synchronize(const Queue& /*queue*/) const override {}

  // These are the interpreter's times, and say nothing about the chip.
  std::vector<double> time(const std::function<void(const Queue&)>& work, int repeats) const override {
    std::vector<double> times(repeats);
    for (double& microseconds : times) {
      const auto start = std::chrono::steady_clock::now();
      work({});
      microseconds =
          std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    }
    return times;
  }

 private:
  Target target_;
  uint64_t seed_;
};

}  // namespace

std::unique_ptr<Backend> make_sim_backend(Target target, uint64_t seed) {
  ensure(target.lanes >= 1 && target.lanes <= sim::kWarpLanes, "the simulator's warps have 1 to 32 lanes");
  return std::make_unique<SimBackend>(std::move(target), seed);
}

}  // namespace convjit
