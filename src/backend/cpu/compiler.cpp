#include "backend/cpu/compiler.h"

#include <atomic>

#include "backend/cpu/llvm_library.h"
#include "support/error.h"
#include "support/fork.h"

namespace convjit::cpu {
namespace {

using Owned = std::unique_ptr<void, void (*)(void*)>;

constexpr int kErrorSeverity = 0;  // LLVMDiagnosticSeverity
constexpr int kReturnStatus = 2;   // LLVMVerifierFailureAction
constexpr int kDefaultLevel = 2;   // LLVMCodeGenOptLevel

struct Addressing {
  int relocation;  // LLVMRelocMode
  int code_model;  // LLVMCodeModel
};
constexpr Addressing kNear{.relocation = 2, .code_model = 3};  // position-independent, small
constexpr Addressing kFar{.relocation = 1, .code_model = 6};   // static, large

// Calls a function that returns a failure flag and may leave a message.
template <class Call>
void checked(Error::Kind kind, const char* step, Call call) {
  char* message = nullptr;
  const bool failed = call(&message) != 0;
  const std::string text = message != nullptr ? message : "";
  llvm().dispose_message(message);
  if (failed) fail(kind, format("LLVM {} failed to {}: {}", llvm().version, step, text));
}

std::string take_message(Llvm::Ref error) {
  char* message = llvm().get_error_message(error);
  std::string text = message;
  llvm().dispose_error_message(message);
  return text;
}

// Without a handler, LLVM prints its diagnostics, and ends the process after an error.
void collect_diagnostic(Llvm::Ref diagnostic, void* errors) {
  if (llvm().diagnostic_severity(diagnostic) != kErrorSeverity) return;
  char* message = llvm().diagnostic_message(diagnostic);
  static_cast<std::string*>(errors)->append(message).append("\n");
  llvm().dispose_message(message);
}

// The linker would print the cause of a failure, and return only its effect.
void collect_cause(void* causes, Llvm::Ref error) {
  static_cast<std::string*>(causes)->append(take_message(error)).append("; ");
}

// What can no longer be freed stays reachable, so that a leak checker does not report it.
void abandon(Llvm::Ref jit) {
  struct Node {
    Llvm::Ref jit;
    const Node* next;
  };
  static std::atomic<const Node*> abandoned = nullptr;
  if (auto* node = new (std::nothrow) Node{jit, nullptr}) node->next = abandoned.exchange(node);
}

// Null asks for LLVM's defaults.
Llvm::Ref jit_builder() {
  const std::optional<Llvm::RuntimeDyld>& dyld = llvm().runtime_dyld;
  if (!dyld) return nullptr;
  Llvm::Ref builder = dyld->builder_create();
  const auto create = [](void*, Llvm::Ref session, const char*) {
    return llvm().runtime_dyld.value().linker_create(session);
  };
  dyld->builder_set_linker(builder, create, nullptr);
  return builder;
}

}  // namespace

std::string compiler_name() {
  return format("LLVM {}{}", llvm().version, llvm().runtime_dyld ? " with the large code model" : "");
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
  const auto [relocation, code_model] = api.runtime_dyld ? kFar : kNear;
  const Owned machine(api.machine_create(target, triple, "", "", kDefaultLevel, relocation, code_model),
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

// A JIT of its own keeps every module's symbols apart, and frees exactly its memory.
LoadedObject::LoadedObject(const std::string& object) {
  const Llvm& api = llvm();
  const auto causes = std::make_shared<std::string>();
  const auto check_loading = [&](Llvm::Ref error) {
    if (error != nullptr)
      fail_device("LLVM {} failed to load a kernel: {}{}", api.version, *causes, take_message(error));
  };
  Llvm::Ref jit = nullptr;
  check_loading(api.jit_create(&jit, jit_builder()));
  jit_ = std::shared_ptr<void>(jit, [causes](Llvm::Ref owned) {
    const ForkGuard guard(std::nothrow);
    if (llvm_is_gone() || ForkGuard::is_torn()) return abandon(owned);
    if (Llvm::Ref error = llvm().jit_dispose(owned)) take_message(error);
  });
  api.session_set_reporter(api.jit_session(jit), collect_cause, causes.get());
  check_loading(api.jit_add_object(jit, api.jit_main_library(jit),
                                   api.buffer_copy(object.data(), object.size(), "kernel")));
  uint64_t address = 0;
  check_loading(api.jit_lookup(jit, &address, kEntryName));
  entry_ = reinterpret_cast<Entry>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace convjit::cpu
