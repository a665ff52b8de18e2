// Device memory between two guard zones of poison, for seeing writes outside a tensor.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "backend/backend.h"

namespace convjit {

class GuardedBuffer {
 public:
  // The contents start at a multiple of `alignment`, and below 256 at no multiple of twice that.
  GuardedBuffer(const Backend& backend, int64_t bytes, int alignment, uint8_t poison);

  void* data() const { return base() + lead_; }
  int64_t bytes() const { return bytes_; }

  void fill(uint8_t byte) const;
  void upload(const void* host) const;
  void download(void* host) const;

  // Describes a write into a guard zone and mends the zone. Empty if there was none.
  std::string inspect_guards(std::string_view name) const;

 private:
  char* base() const { return static_cast<char*>(memory_.get()); }
  void fill(int64_t offset, int64_t bytes, uint8_t byte) const;

  const Backend* backend_;
  int64_t lead_;
  int64_t bytes_;
  uint8_t poison_;
  std::shared_ptr<void> memory_;
};

}  // namespace convjit
