// An object file to code in this process, without LLVM. A kernel is only code and constants: it calls
// nothing, and has no variables.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "backend/backend.h"
#include "backend/cpu/entry.h"

namespace convjit::cpu {

// It runs at any address that is a multiple of 4096.
struct Image {
  std::string bytes;
  uint64_t entry = 0;    // the offset of kEntryName
  uint16_t machine = 0;  // as ELF numbers it
};

// Lays the sections of an ELF object end to end, and resolves their references to one another. An object that
// is damaged, or needs more than that, is a device error.
Image link_image(std::string_view object);

// Owns the code's memory.
class LoadedObject final : public Module {
 public:
  explicit LoadedObject(std::string_view object);
  Entry entry() const { return entry_; }

 private:
  std::shared_ptr<char> memory_;
  Entry entry_ = nullptr;
};

}  // namespace convjit::cpu
