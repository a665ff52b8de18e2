#include "backend/cpu/compiler.h"

#include <cstdlib>
#include <memory>

#include "backend/cpu/llvm_library.h"
#include "support/error.h"

namespace convjit::cpu {
namespace {

using Owned = std::unique_ptr<void, void (*)(void*)>;

constexpr int kErrorSeverity = 0;        // LLVMDiagnosticSeverity
constexpr int kReturnStatus = 2;         // LLVMVerifierFailureAction
constexpr int kDefaultLevel = 2;         // LLVMCodeGenOptLevel
constexpr int kPositionIndependent = 2;  // LLVMRelocMode
constexpr int kSmallCode = 3;            // LLVMCodeModel

// Calls a function that returns a failure flag and may leave a message.
template <class Call>
void checked(Error::Kind kind, const char* step, Call call) {
  char* message = nullptr;
  const bool failed = call(&message) != 0;
  const std::string text = message != nullptr ? message : "";
  llvm().dispose_message(message);
  if (failed) fail(kind, format("LLVM {} failed to {}: {}", llvm().version, step, text));
}

// Without a handler, LLVM prints its diagnostics, and ends the process after an error.
void collect_diagnostic(Llvm::Ref diagnostic, void* errors) {
  if (llvm().diagnostic_severity(diagnostic) != kErrorSeverity) return;
  char* message = llvm().diagnostic_message(diagnostic);
  static_cast<std::string*>(errors)->append(message).append("\n");
  llvm().dispose_message(message);
}

}  // namespace

std::string compiler_name() {
  const char* named = std::getenv("CONVJIT_LLVM");
  return format("LLVM {}", named != nullptr ? named : "");
}

std::string compile_llvm(const std::string& source, Output output) {
  const Llvm& api = llvm();
  std::string errors;
  const Owned context(api.context_create(), api.context_dispose);
  api.context_set_handler(context.get(), collect_diagnostic, &errors);
  Llvm::Ref parsed = nullptr;
  checked(Error::Kind::Internal, "parse a kernel", [&](char** message) {
    return api.parse(context.get(), api.buffer_copy(source.data(), source.size(), "kernel"), &parsed,
                     message);
  });
  const Owned module(parsed, api.module_dispose);
  // The code generator ends the process on invalid input.
  checked(Error::Kind::Internal, "verify a kernel",
          [&](char** message) { return api.verify(module.get(), kReturnStatus, message); });

  const char* triple = api.module_triple(module.get());
  Llvm::Ref target = nullptr;
  checked(Error::Kind::Device, "find the kernel's architecture",
          [&](char** message) { return api.find_target(triple, &target, message); });
  const Owned machine(
      api.machine_create(target, triple, "", "", kDefaultLevel, kPositionIndependent, kSmallCode),
      api.machine_dispose);
  const Owned layout(api.layout_create(machine.get()), api.layout_dispose);
  api.module_set_layout(module.get(), layout.get());

  Llvm::Ref emitted = nullptr;
  checked(Error::Kind::Device, "compile a kernel", [&](char** message) {
    return api.emit(machine.get(), module.get(), static_cast<int>(output), message, &emitted);
  });
  const Owned buffer(emitted, api.buffer_dispose);
  if (!errors.empty()) {
    fail_device("LLVM {} failed to compile a kernel: {}CONVJIT_LLVM can name another version to try",
                api.version, errors);
  }
  return {api.buffer_start(emitted), api.buffer_size(emitted)};
}

}  // namespace convjit::cpu
