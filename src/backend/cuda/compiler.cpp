#include "backend/cuda/compiler.h"

#include <charconv>
#include <memory>
#include <optional>

#include "support/shared_library.h"

namespace convjit::cuda {
namespace {

// NVIDIA's PTX compiler API. Every function returns 0 on success, and may run in several threads at once.
struct Compiler {
  struct Output {
    int (*size)(void* handle, size_t* bytes) = nullptr;
    int (*get)(void* handle, void* bytes) = nullptr;
  };
  int (*create)(void** handle, size_t bytes, const char* source) = nullptr;
  int (*destroy)(void** handle) = nullptr;
  int (*compile)(void* handle, int count, const char* const* options) = nullptr;
  Output program;
  Output errors;
  Output remarks;
  unsigned major = 0;
  unsigned minor = 0;
};

std::optional<Compiler> open_compiler() {
  const std::string names[] = {"libnvidia-ptxjitcompiler.so.1"};
  const Result<SharedLibrary> library = SharedLibrary::open(names);
  if (!library || !library->find("nvPTXCompilerCreate")) return std::nullopt;
  Compiler compiler;
  library->bind(compiler.create, "nvPTXCompilerCreate");
  library->bind(compiler.destroy, "nvPTXCompilerDestroy");
  library->bind(compiler.compile, "nvPTXCompilerCompile");
  library->bind(compiler.program.size, "nvPTXCompilerGetCompiledProgramSize");
  library->bind(compiler.program.get, "nvPTXCompilerGetCompiledProgram");
  library->bind(compiler.errors.size, "nvPTXCompilerGetErrorLogSize");
  library->bind(compiler.errors.get, "nvPTXCompilerGetErrorLog");
  library->bind(compiler.remarks.size, "nvPTXCompilerGetInfoLogSize");
  library->bind(compiler.remarks.get, "nvPTXCompilerGetInfoLog");
  int (*version)(unsigned* major, unsigned* minor) = nullptr;
  library->bind(version, "nvPTXCompilerGetVersion");
  if (version(&compiler.major, &compiler.minor) != 0) return std::nullopt;
  return compiler;
}

const std::optional<Compiler>& find_compiler() {
  static const std::optional<Compiler> compiler = open_compiler();
  return compiler;
}

std::string read(const Compiler::Output& output, void* handle) {
  size_t size = 0;
  if (output.size(handle, &size) != 0 || size == 0) return {};
  // The size of a log leaves out its terminator.
  std::string bytes(size + 1, '\0');
  if (output.get(handle, bytes.data()) != 0) return {};
  bytes.resize(size);
  return bytes;
}

int number_before(std::string_view log, std::string_view words) {
  const size_t end = log.find(words);
  if (end == std::string_view::npos || end == 0) return 0;
  const size_t begin = log.find_last_not_of("0123456789", end - 1) + 1;
  int number = 0;
  std::from_chars(log.data() + begin, log.data() + end, number);
  return number;
}

}  // namespace

std::string compiler_name() {
  const std::optional<Compiler>& compiler = find_compiler();
  return compiler ? format("ptxjit {}.{}", compiler->major, compiler->minor) : "";
}

Binary read_resources(std::string_view log) {
  return {.registers = number_before(log, " registers,"),
          .spilled_bytes = number_before(log, " bytes spill stores")};
}

Binary compile_ptx(const std::string& source, const std::string& architecture) {
  const std::optional<Compiler>& compiler = find_compiler();
  if (!compiler) return {.bytes = source};
  void* handle = nullptr;
  if (const int status = compiler->create(&handle, source.size(), source.c_str())) {
    fail_device("cannot start the PTX compiler: error {}", status);
  }
  const std::unique_ptr<void*, int (*)(void**)> owner(&handle, compiler->destroy);
  const std::string gpu = "--gpu-name=" + architecture;
  const char* const options[] = {gpu.c_str(), "--verbose"};
  if (const int status = compiler->compile(handle, 2, options)) {
    fail_device("the driver's compiler ({}) rejects a kernel with error {}; update the NVIDIA driver{}:\n{}",
                compiler_name(), status, architecture.ends_with('a') ? ", or try the target sm_80" : "",
                read(compiler->errors, handle));
  }
  Binary binary = read_resources(read(compiler->remarks, handle));
  binary.bytes = read(compiler->program, handle);
  if (binary.bytes.empty()) fail_device("the driver's compiler ({}) returned no binary", compiler_name());
  return binary;
}

}  // namespace convjit::cuda
