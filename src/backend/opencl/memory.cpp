#include "backend/opencl/memory.h"

#include <sys/mman.h>

#include <mutex>

namespace convjit::opencl {

std::shared_ptr<void> AddressSpace::enter(Owned buffer, size_t bytes) {
  // One more, so that a buffer's end is not the start of another.
  const size_t reserved = bytes + 1;
  void* const start = mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) fail_device("cannot reserve addresses for a buffer of {} bytes", bytes);
  std::shared_ptr<void> address(start, [space = shared_from_this(), buffer, reserved](void* freed) {
    if (is_forked()) return;  // one of the parent's threads may hold the lock
    const std::lock_guard lock(space->mutex_);
    space->buffers_.erase(reinterpret_cast<uintptr_t>(freed));
    munmap(freed, reserved);
  });
  const std::lock_guard lock(mutex_);
  buffers_[reinterpret_cast<uintptr_t>(start)] = {.buffer = buffer.get(), .bytes = bytes};
  return address;
}

std::optional<AddressSpace::Place> AddressSpace::find(const void* address) const {
  cl();  // fails in a forked child, where the lock may never come free
  const auto wanted = reinterpret_cast<uintptr_t>(address);
  const std::shared_lock lock(mutex_);
  const auto after = buffers_.upper_bound(wanted);
  if (after == buffers_.begin()) return std::nullopt;
  const auto& [start, whole] = *std::prev(after);
  const uint64_t offset = wanted - start;
  if (offset > whole.bytes) return std::nullopt;
  return Place{whole.buffer, offset, whole.bytes - offset};
}

}  // namespace convjit::opencl
