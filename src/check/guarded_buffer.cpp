#include "check/guarded_buffer.h"

#include <algorithm>
#include <vector>

#include "support/text.h"

namespace convjit {
namespace {

constexpr int64_t kGuardBytes = 16 << 10;
constexpr int kAllocationAlignment = 256;

}  // namespace

GuardedBuffer::GuardedBuffer(const Backend& backend, int64_t bytes, int alignment, uint8_t poison)
    : backend_(&backend),
      lead_(kGuardBytes + alignment % kAllocationAlignment),
      bytes_(bytes),
      poison_(poison),
      memory_(backend.allocate(lead_ + bytes + kGuardBytes)) {
  fill(0, lead_, poison_);
  fill(lead_ + bytes_, kGuardBytes, poison_);
}

void GuardedBuffer::fill(uint8_t byte) const { fill(lead_, bytes_, byte); }

// Doubling on the device spares the bus.
void GuardedBuffer::fill(int64_t offset, int64_t bytes, uint8_t byte) const {
  if (bytes == 0) return;
  const std::vector<uint8_t> start(std::min<int64_t>(bytes, 1 << 20), byte);
  char* device = base() + offset;
  backend_->upload(device, start.data(), start.size());
  for (int64_t done = std::ssize(start); done < bytes; done *= 2) {
    backend_->copy(device + done, device, std::min(done, bytes - done));
  }
}

void GuardedBuffer::upload(const void* host) const {
  if (bytes_ > 0) backend_->upload(data(), host, bytes_);
}

void GuardedBuffer::download(void* host) const {
  if (bytes_ > 0) backend_->download(host, data(), bytes_);
}

std::string GuardedBuffer::inspect_guards(std::string_view name) const {
  std::string fault;
  for (const auto& [offset, bytes] : {std::pair(lead_ + bytes_, kGuardBytes), std::pair(int64_t{0}, lead_)}) {
    std::vector<uint8_t> zone(bytes);
    backend_->download(zone.data(), base() + offset, bytes);
    const auto changed = std::ranges::find_if(zone, [&](uint8_t byte) { return byte != poison_; });
    if (changed == zone.end()) continue;
    fault = format("byte {} of {} was written, outside its {} bytes",
                   offset + (changed - zone.begin()) - lead_, name, bytes_);
    fill(offset, bytes, poison_);
  }
  return fault;
}

}  // namespace convjit
