#include "backend/cpu/scratch.h"

#include <sys/mman.h>
#include <unistd.h>

#include <thread>

#include "support/arithmetic.h"
#include "support/error.h"
#include "support/fork.h"

namespace convjit::cpu {

ScratchPool::ScratchPool(int slots, int64_t slot_bytes)
    : flags_(slots),
      slot_bytes_(round_up(slot_bytes, sysconf(_SC_PAGESIZE))),
      memory_(static_cast<char*>(mmap(nullptr, slots * slot_bytes_, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (memory_ == MAP_FAILED) fail_device("cannot reserve {} bytes of scratch memory", slots * slot_bytes_);
}

ScratchPool::~ScratchPool() { munmap(memory_, flags_.size() * slot_bytes_); }

void* ScratchPool::borrow(int64_t preferred) {
  const int depth = fork_depth();
  while (true) {
    for (size_t i = 0; i < flags_.size(); ++i) {
      const size_t slot = (preferred + i) % flags_.size();
      if (flags_[slot].held_at.exchange(depth, std::memory_order_acquire) != depth)
        return memory_ + slot * slot_bytes_;
    }
    // A task that holds a slot waits for nothing, so one will come free.
    std::this_thread::yield();
  }
}

void ScratchPool::give_back(void* slot) {
  flags_[(static_cast<char*>(slot) - memory_) / slot_bytes_].held_at.store(-1, std::memory_order_release);
}

}  // namespace convjit::cpu
