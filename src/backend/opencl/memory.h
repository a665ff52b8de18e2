// Plain addresses for buffer objects.
//
// The runtime adds offsets to device addresses, and OpenCL 1.2 has none. So each buffer gets a range of the
// host's address space that is reserved and never backed, and a kernel takes a buffer and an offset.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <shared_mutex>

#include "backend/opencl/loader.h"

namespace convjit::opencl {

class AddressSpace : public std::enable_shared_from_this<AddressSpace> {
 public:
  struct Place {
    api::Handle buffer = nullptr;
    uint64_t offset = 0;
    uint64_t bytes = 0;  // from there to the buffer's end
  };

  // The buffer's address, which keeps it alive.
  std::shared_ptr<void> enter(Owned buffer, size_t bytes);
  std::optional<Place> find(const void* address) const;

 private:
  mutable std::shared_mutex mutex_;
  std::map<uintptr_t, Place> buffers_;
};

}  // namespace convjit::opencl
