// The tensors of one launch. It keeps accesses inside them, and since blocks run in any order it faults
// where two of them touch one byte, unless both only read or both only add atomically.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace convjit {
struct Kernel;
}

namespace convjit::sim {

enum class Use : uint8_t { None, Read, Write, Add };

class GlobalMemory {
 public:
  static constexpr int64_t kMaxBlocks = (int64_t{1} << 30) - 1;

  GlobalMemory(const Kernel& kernel, std::span<void* const> arguments);

  void start_block(int64_t block) { block_ = static_cast<uint32_t>(block); }
  // `alignment` is a power of two.
  std::byte* access(int pointer, int64_t offset, int64_t bytes, int alignment, Use use);
  uintptr_t address(int pointer) const { return reinterpret_cast<uintptr_t>(tensors_[pointer].data); }

 private:
  struct Tensor {
    std::string name;
    std::byte* data = nullptr;
    int64_t span = 0;
    bool written = false;
    bool tracked = false;  // it overlaps a written tensor
  };

  struct Owner {
    uint32_t use : 2 = 0;
    uint32_t block : 30 = 0;  // kMaxBlocks stands for several
  };
  static constexpr uintptr_t kPage = 1024;
  using Page = std::array<Owner, kPage>;

  void claim(const Tensor& tensor, int64_t offset, int64_t bytes, Use use);

  std::vector<Tensor> tensors_;
  std::unordered_map<uintptr_t, Page> pages_;  // by host address, since pointers may overlap
  uint32_t block_ = 0;
};

}  // namespace convjit::sim
