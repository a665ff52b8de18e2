#include "backend/cpu/llvm_library.h"

#include <array>
#include <cstdlib>
#include <vector>

#include "support/shared_library.h"

namespace convjit::cpu {
namespace {

constexpr unsigned kOldestVersion = 16;
constexpr unsigned kTestedVersion = 19;
constexpr unsigned kNewestVersionSought = 26;

// Version 18 changed the pattern of the library's name.
std::string library_name(unsigned version) {
  return version >= 18 ? format("libLLVM.so.{}.1", version) : format("libLLVM-{}.so", version);
}

[[noreturn]] void fail_to_find(const std::string& cause) {
  fail_device(
      "the cpu device needs LLVM {} or newer, but {}. Install it (Debian and Ubuntu: apt install libllvm{}), "
      "and leave CONVJIT_LLVM unset or set it to the library's path",
      kOldestVersion, cause, kTestedVersion);
}

SharedLibrary open_library() {
  if (const char* named = std::getenv("CONVJIT_LLVM"); named != nullptr && *named != '\0') {
    Result<SharedLibrary> library = SharedLibrary::open(std::vector<std::string>{named});
    if (!library) fail_to_find("what CONVJIT_LLVM names is no use: " + library.rejection().reason);
    return *library;
  }
  // The Python package carries its own, where its run path finds it. The loader's reason starts with the bare
  // name only if there is no such file.
  const std::string carried_name = "libconvjit_llvm.so";
  const Result<SharedLibrary> carried = SharedLibrary::open({&carried_name, 1});
  if (carried) return *carried;
  if (carried.rejection().reason.find("(" + carried_name + ":") == std::string::npos) {
    fail_device(
        "the LLVM that came with convjit is broken: {}. Install the package again, or set CONVJIT_LLVM to "
        "the path of another",
        carried.rejection().reason);
  }
  const Result<SharedLibrary> tested = SharedLibrary::open(std::vector{library_name(kTestedVersion)});
  if (tested) return *tested;
  std::vector<std::string> names;
  for (unsigned version = kNewestVersionSought; version >= kOldestVersion; --version) {
    names.insert(names.end(), {library_name(version), format("libLLVM-{}.so.1", version)});
  }
  names.emplace_back("libLLVM.so");
  if (const Result<SharedLibrary> other = SharedLibrary::open(names)) return *other;
  fail_to_find("none was found: " + tested.rejection().reason);
}

std::array<unsigned, 3> checked_version(const SharedLibrary& library) {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  // The function came with version 16.
  const auto get =
      reinterpret_cast<void (*)(unsigned*, unsigned*, unsigned*)>(library.find("LLVMGetVersion"));
  if (get != nullptr) get(&major, &minor, &patch);
  if (major < kOldestVersion) fail_to_find(library.name() + " is older, or is not LLVM");
  return {major, minor, patch};
}

Llvm load() {
  const SharedLibrary library = open_library();
  const auto [major, minor, patch] = checked_version(library);
  Llvm api{.version = format("{}.{}.{}", major, minor, patch)};
  library.bind(api.dispose_message, "LLVMDisposeMessage");
  library.bind(api.context_create, "LLVMContextCreate");
  library.bind(api.context_dispose, "LLVMContextDispose");
  library.bind(api.context_set_handler, "LLVMContextSetDiagnosticHandler");
  library.bind(api.diagnostic_severity, "LLVMGetDiagInfoSeverity");
  library.bind(api.diagnostic_message, "LLVMGetDiagInfoDescription");
  library.bind(api.buffer_copy, "LLVMCreateMemoryBufferWithMemoryRangeCopy");
  library.bind(api.buffer_start, "LLVMGetBufferStart");
  library.bind(api.buffer_size, "LLVMGetBufferSize");
  library.bind(api.buffer_dispose, "LLVMDisposeMemoryBuffer");
  library.bind(api.parse, "LLVMParseIRInContext");
  library.bind(api.verify, "LLVMVerifyModule");
  library.bind(api.module_dispose, "LLVMDisposeModule");
  library.bind(api.module_triple, "LLVMGetTarget");
  library.bind(api.find_target, "LLVMGetTargetFromTriple");
  library.bind(api.machine_create, "LLVMCreateTargetMachine");
  library.bind(api.machine_dispose, "LLVMDisposeTargetMachine");
  library.bind(api.layout_create, "LLVMCreateTargetDataLayout");
  library.bind(api.layout_dispose, "LLVMDisposeTargetData");
  library.bind(api.module_set_layout, "LLVMSetModuleDataLayout");
  library.bind(api.emit, "LLVMTargetMachineEmitToMemoryBuffer");

  // A build of LLVM may lack the architecture that the host is not.
  for (const char* architecture : {"X86", "AArch64"}) {
    for (const char* part : {"TargetInfo", "Target", "TargetMC", "AsmPrinter"}) {
      void* initialise = library.find(format("LLVMInitialize{}{}", architecture, part).c_str());
      if (initialise != nullptr) reinterpret_cast<void (*)()>(initialise)();
    }
  }
  return api;
}

}  // namespace

const Llvm& llvm() {
  static const Llvm* const api = new Llvm(load());
  return *api;
}

}  // namespace convjit::cpu
