#include "backend/cuda/launch.h"

#include <array>

#include "backend/cuda/entry.h"
#include "backend/cuda/tensor_maps.h"
#include "target/transfers.h"

namespace convjit::cuda {
namespace {

// A run builds its arguments on the stack.
constexpr size_t kMaxTensorMaps = tma_limits::kMaxMaps;
constexpr size_t kMaxPointers = 160;

// A library, unlike a CUmodule, serves whichever context is current.
class CudaModule final : public Module {
 public:
  CudaModule(const Context& context, const Binary& binary) : context_(context) {
    check(
        driver().cuLibraryLoadData(&library_, binary.bytes.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "load a kernel");
  }
  ~CudaModule() override {
    release(context_, [&](const api::Driver& cuda) { cuda.cuLibraryUnload(library_); });
  }
  CudaModule(const CudaModule&) = delete;
  CudaModule& operator=(const CudaModule&) = delete;

  void prepare(const std::string& entry, int64_t shared_limit) {
    const api::Driver& cuda = driver();
    check(cuda.cuLibraryGetKernel(&kernel_, library_, entry.c_str()), "find a kernel in its binary");
    // Loading is lazy, and must not be left to the first run.
    api::Handle function = nullptr;
    check(cuda.cuKernelGetFunction(&function, kernel_), "load a kernel onto the device");
    if (shared_limit == 0) return;
    int padding = 0;
    check(cuda.cuFuncGetAttribute(&padding, api::kStaticSharedBytes, function), "read a kernel's properties");
    check(cuda.cuKernelSetAttribute(api::kDynamicSharedBytes, static_cast<int>(shared_limit) - padding,
                                    kernel_, context_.device),
          "allow a kernel its shared memory");
  }

  const Context& context() const { return context_; }
  api::Handle kernel() const { return kernel_; }

 private:
  Context context_;
  api::Handle library_ = nullptr;
  api::Handle kernel_ = nullptr;
};

class CudaLaunch final : public Launch {
 public:
  CudaLaunch(std::shared_ptr<const CudaModule> module, const KernelCall& call, Cells cells)
      : module_(std::move(module)), starts_early_(call.starts_early) {
    const int64_t blocks = cells[call.blocks];
    if (blocks > INT32_MAX) fail_internal("{} has {} blocks; a grid holds 2^31 - 1", call.name, blocks);
    ensure(call.pointers.size() <= kMaxPointers, "a kernel has too many pointers");
    ensure(call.tensor_maps.size() <= kMaxTensorMaps, "a kernel has too many tensor maps");
    if (blocks <= 0) return;
    config_ = {.grid = {static_cast<unsigned>(blocks), 1, 1},
               .block = {static_cast<unsigned>(call.threads), 1, 1},
               .shared_bytes = static_cast<unsigned>(call.shared_bytes)};
    pointers_.reserve(call.pointers.size());
    for (const KernelCall::Pointer& pointer : call.pointers)
      pointers_.push_back({pointer.argument, cells[pointer.offset]});
    parameters_.reserve(call.parameters.size() * call.index_bits / 32);
    for (const Cell parameter : call.parameters) {
      const auto value = static_cast<uint64_t>(cells[parameter]);
      parameters_.push_back(static_cast<uint32_t>(value));
      if (call.index_bits == 64) parameters_.push_back(static_cast<uint32_t>(value >> 32));
    }
    const ContextScope scope(module_->context());
    maps_.reserve(call.tensor_maps.size());
    for (const TensorMapOf<Cell>& map : call.tensor_maps) maps_.emplace_back(map, cells);
  }

  void run(std::span<void* const> arguments, const Queue& queue) const override {
    if (config_.grid[0] == 0) return;
    const ContextScope scope(module_->context());
    std::array<void*, kMaxPointers> addresses;
    for (size_t i = 0; i < pointers_.size(); i++) {
      ensure(static_cast<size_t>(pointers_[i].argument) < arguments.size(), "a run has too few addresses");
      addresses[i] = static_cast<char*>(arguments[pointers_[i].argument]) + pointers_[i].offset;
    }
    std::array<api::EncodedMap, kMaxTensorMaps> maps;
    std::array<void*, kMaxTensorMaps + 2> list{};
    size_t count = 0;
    for (; count < maps_.size(); count++) {
      maps_[count].place_at(addresses[maps_[count].pointer()], maps[count]);
      list[count] = &maps[count];
    }
    if (!pointers_.empty()) list[count++] = addresses.data();
    // The driver only reads its arguments.
    if (!parameters_.empty()) list[count++] = const_cast<uint32_t*>(parameters_.data());

    api::LaunchAttribute early{.id = api::kDependentLaunch, .value = {1}};
    api::LaunchConfig config = config_;
    config.stream = queue.stream;
    config.attributes = starts_early_ ? &early : nullptr;
    config.attribute_count = starts_early_ ? 1 : 0;
    check(driver().cuLaunchKernelEx(&config, module_->kernel(), list.data(), nullptr), "launch a kernel");
  }

 private:
  struct BoundPointer {
    int argument = 0;
    int64_t offset = 0;
  };

  std::shared_ptr<const CudaModule> module_;
  bool starts_early_;
  api::LaunchConfig config_{};
  std::vector<BoundPointer> pointers_;
  std::vector<uint32_t> parameters_;  // low words first
  std::vector<BoundTensorMap> maps_;
};

}  // namespace

std::shared_ptr<const Module> load_module(const Context& context, const Binary& binary, const Kernel& kernel,
                                          int64_t shared_limit) {
  const SetupScope scope(context);
  auto module = std::make_shared<CudaModule>(context, binary);
  // Kernels with the same text share a module, and the text does not say how much shared memory they use.
  module->prepare(entry_name(kernel), kernel.shared_bytes > 0 ? shared_limit : 0);
  return module;
}

std::unique_ptr<const Launch> bind_kernel(std::shared_ptr<const Module> module, const KernelCall& call,
                                          Cells cells) {
  auto loaded = std::dynamic_pointer_cast<const CudaModule>(std::move(module));
  ensure(loaded != nullptr, "the module is not this back end's");
  return std::make_unique<CudaLaunch>(std::move(loaded), call, cells);
}

}  // namespace convjit::cuda
