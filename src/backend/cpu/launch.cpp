#include "backend/cpu/launch.h"

#include <algorithm>
#include <array>

#include "backend/cpu/threads.h"
#include "support/error.h"

namespace convjit::cpu {
namespace {

constexpr size_t kMaxPointers = 128;

// This is never written. Without `const` it takes no room in the program's file.
alignas(4096) char zeros[kZeroBytes];

class CpuLaunch final : public Launch {
 public:
  CpuLaunch(std::shared_ptr<const LoadedObject> code, const KernelCall& call, Cells cells, int threads,
            std::shared_ptr<ScratchPool> scratch)
      : code_(std::move(code)), scratch_(std::move(scratch)), blocks_(cells[call.blocks]), threads_(threads) {
    ensure(call.pointers.size() <= kMaxPointers, "a CPU kernel has at most 128 pointers");
    pointers_.reserve(call.pointers.size());
    for (const KernelCall::Pointer& pointer : call.pointers)
      pointers_.push_back({pointer.argument, cells[pointer.offset]});
    sizes_.reserve(call.parameters.size());
    for (const Cell parameter : call.parameters) sizes_.push_back(cells[parameter]);
  }

  void run(std::span<void* const> arguments, const Queue& queue) const override {
    if (blocks_ <= 0) return;
    std::array<void*, kMaxPointers> pointers;
    for (size_t i = 0; i < pointers_.size(); ++i) {
      pointers[i] = static_cast<char*>(arguments[pointers_[i].argument]) + pointers_[i].offset;
    }

    if (queue.parallel_for == nullptr && blocks_ > 1) {
      auto work = [&](int64_t share, int64_t shares) { run_share(pointers.data(), share, shares); };
      return run_on_team([](void* closure, int64_t share,
                            int64_t shares) { (*static_cast<decltype(work)*>(closure))(share, shares); },
                         &work);
    }
    const int64_t shares = std::min<int64_t>(blocks_, threads_);
    if (shares == 1) return run_share(pointers.data(), 0, 1);
    auto task = [&](int64_t share) { run_share(pointers.data(), share, shares); };
    queue.parallel_for(
        queue.pool, shares,
        [](void* closure, int64_t share) { (*static_cast<decltype(task)*>(closure))(share); }, &task);
  }

 private:
  struct Argument {
    int argument = 0;
    int64_t offset = 0;
  };

  void run_share(void* const* pointers, int64_t share, int64_t shares) const {
    const auto start = [&](int64_t i) { return blocks_ / shares * i + std::min(i, blocks_ % shares); };
    if (start(share) == start(share + 1)) return;
    void* scratch = scratch_ ? scratch_->borrow(share) : nullptr;
    code_->entry()(pointers, sizes_.data(), start(share), start(share + 1), scratch, zeros);
    if (scratch_) scratch_->give_back(scratch);
  }

  std::shared_ptr<const LoadedObject> code_;
  std::shared_ptr<ScratchPool> scratch_;
  std::vector<Argument> pointers_;
  std::vector<int64_t> sizes_;
  int64_t blocks_;
  int threads_;
};

}  // namespace

std::unique_ptr<const Launch> make_launch(std::shared_ptr<const LoadedObject> code, const KernelCall& call,
                                          Cells cells, int threads, std::shared_ptr<ScratchPool> scratch) {
  return std::make_unique<CpuLaunch>(std::move(code), call, cells, threads, std::move(scratch));
}

}  // namespace convjit::cpu
