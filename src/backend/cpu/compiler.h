// LLVM IR to an object file, and an object file to code in this process. Any number of threads may do
// either at once.
#pragma once

#include <string>

#include "backend/backend.h"
#include "backend/cpu/entry.h"

namespace convjit::cpu {

enum class Output : uint8_t { Assembly, Object };  // in the order of LLVMCodeGenFileType

// Part of the cache's key, so it names every setting that changes the object.
std::string compiler_name();

// Compiles for the architecture that the text names, which need not be the host's.
std::string compile_llvm(const std::string& source, Output output = Output::Object);

// Owns the code's memory.
class LoadedObject final : public Module {
 public:
  explicit LoadedObject(const std::string& object);
  Entry entry() const { return entry_; }

 private:
  std::shared_ptr<void> jit_;
  Entry entry_ = nullptr;
};

}  // namespace convjit::cpu
