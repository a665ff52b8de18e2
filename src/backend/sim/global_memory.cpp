#include "backend/sim/global_memory.h"

#include <algorithm>

#include "backend/sim/fault.h"
#include "ir/program.h"

namespace convjit::sim {
namespace {

const char* verb(Use use) { return use == Use::Read ? "read" : use == Use::Write ? "written" : "added to"; }

}  // namespace

GlobalMemory::GlobalMemory(const Kernel& kernel, std::span<void* const> arguments) {
  for (const Pointer& pointer : kernel.pointers) {
    if (pointer.argument < 0 || pointer.argument >= std::ssize(arguments)) {
      fault("bad launch: {} is argument {} of {}", pointer.name, pointer.argument, arguments.size());
    }
    auto* base = static_cast<std::byte*>(arguments[pointer.argument]);
    tensors_.push_back({.name = pointer.name,
                        .data = base == nullptr ? nullptr : base + evaluate(pointer.offset),
                        .span = base == nullptr ? 0 : evaluate(pointer.span),
                        .written = pointer.written});
  }
  for (Tensor& tensor : tensors_) {
    tensor.tracked = evaluate(kernel.blocks) > 1 && std::ranges::any_of(tensors_, [&](const Tensor& other) {
                       return other.written && other.data < tensor.data + tensor.span &&
                              tensor.data < other.data + other.span;
                     });
  }
}

std::byte* GlobalMemory::access(int pointer, int64_t offset, int64_t bytes, int alignment, Use use) {
  const Tensor& tensor = tensors_[pointer];
  if (offset < 0 || offset > tensor.span - bytes) {
    fault("out of range: {} bytes at {} of {}, which has {}", bytes, offset, tensor.name, tensor.span);
  }
  if (((address(pointer) + offset) & (alignment - 1)) != 0) {
    fault("misaligned: byte {} of {} is not on a {}-byte boundary", offset, tensor.name, alignment);
  }
  if (use != Use::Read && !tensor.written) fault("read-only: {} is not marked as written", tensor.name);
  if (tensor.tracked) claim(tensor, offset, bytes, use);
  return tensor.data + offset;
}

void GlobalMemory::claim(const Tensor& tensor, int64_t offset, int64_t bytes, Use use) {
  Page* page = nullptr;
  for (int64_t i = offset; i < offset + bytes; ++i) {
    const auto at = reinterpret_cast<uintptr_t>(tensor.data + i);
    if (page == nullptr || at % kPage == 0) page = &pages_[at / kPage];
    Owner& owner = (*page)[at % kPage];
    const auto before = static_cast<Use>(owner.use);
    if (before == Use::None) {
      owner = {static_cast<uint32_t>(use), block_};
    } else if (owner.block == block_) {
      if (before != use) owner.use = static_cast<uint32_t>(Use::Write);
    } else if (before == use && use != Use::Write) {
      owner.block = kMaxBlocks;
    } else {
      const int64_t other = owner.block;
      fault("race: byte {} of {} is {} here and {} by {}", i, tensor.name, verb(use), verb(before),
            other == kMaxBlocks ? "other blocks" : format("block {}", other));
    }
  }
}

}  // namespace convjit::sim
