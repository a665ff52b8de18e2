// The memory behind a CPU kernel's shared memory.
//
// A run may not allocate, and the threads of a caller's pool may have small stacks and any number. So
// slots are reserved beforehand, as address space that costs memory only where it is used, and a task
// borrows one while it runs.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace convjit::cpu {

class ScratchPool {
 public:
  ScratchPool(int slots, int64_t slot_bytes);
  ScratchPool(const ScratchPool&) = delete;
  ScratchPool& operator=(const ScratchPool&) = delete;
  ~ScratchPool();

  // Page-aligned. Takes slot `preferred` if it is free, which keeps a thread's slot in its cache; waits
  // if none is.
  void* borrow(int64_t preferred);
  void give_back(void* slot);

 private:
  struct alignas(128) Flag {  // a cache line to each
    // The borrower's fork depth, or -1. A slot that a parent's thread held is free in the child.
    std::atomic<int> held_at = -1;
  };

  std::vector<Flag> flags_;
  size_t slot_bytes_;
  char* memory_;
};

}  // namespace convjit::cpu
