#include "backend/cuda/compiler.h"

#include <atomic>
#include <charconv>
#include <filesystem>
#include <memory>
#include <optional>

#include "backend/cuda/driver.h"
#include "support/log.h"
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
  std::string name;
};

// "550.54.15" for libcuda.so.550.54.15. Empty for names such as libcuda.so.1.1, which WSL has.
std::string release_of(const std::string& path) {
  const std::string file = std::filesystem::path(path).filename();
  const size_t suffix = file.find(".so.");
  const std::string release = suffix == std::string::npos ? "" : file.substr(suffix + 4);
  return split(release, '.').front().size() >= 3 ? release : "";
}

// Where a file's name has no release, its size tells one from another.
std::string identify(const std::string& path) {
  std::error_code ignored;
  return format("{} of {} bytes", std::filesystem::path(path).filename().string(),
                std::filesystem::file_size(path, ignored));
}

// WSL and containers often hold the library of another driver than the one that runs.
std::optional<Rejection> check_version(const SharedLibrary& library, const api::Driver& cuda) {
  const std::string path = library.path();
  const auto version =
      reinterpret_cast<int (*)(unsigned*, unsigned*)>(library.find("nvPTXCompilerGetVersion"));
  unsigned major = 0, minor = 0;
  if (version == nullptr || version(&major, &minor) != 0)
    return reject("{} does not offer its compiler", path);
  if (static_cast<int>(1000 * major + 10 * minor) != cuda.version) {
    return reject("{} is of CUDA {}.{}, but the driver is of {}.{}", path, major, minor, cuda.version / 1000,
                  cuda.version % 1000 / 10);
  }
  const std::string own = release_of(path), wanted = release_of(cuda.path);
  if (own.empty() || wanted.empty() || own == wanted) return std::nullopt;
  return reject("{} does not belong to the driver, which is release {}", path, wanted);
}

Result<Compiler> open_compiler() {
  const Result<const api::Driver*> found = find_driver();
  if (!found) return found.rejection();
  const api::Driver& cuda = **found;
  // The file beside the driver's comes first, since a stale one may be earlier on the loader's path.
  const std::string stem = "libnvidia-ptxjitcompiler.so.";
  std::vector<std::string> names = {stem + "1"};
  if (const std::string release = release_of(cuda.path); !release.empty())
    names.insert(names.begin(), std::filesystem::path(cuda.path).replace_filename(stem + release));
  const Result<SharedLibrary> library = SharedLibrary::open(names);
  if (!library) return library.rejection();
  if (std::optional<Rejection> rejection = check_version(*library, cuda)) {
    library->close();
    return *rejection;
  }
  Compiler compiler{.name = format("{} with {}", identify(library->path()), identify(cuda.path))};
  library->bind(compiler.create, "nvPTXCompilerCreate");
  library->bind(compiler.destroy, "nvPTXCompilerDestroy");
  library->bind(compiler.compile, "nvPTXCompilerCompile");
  library->bind(compiler.program.size, "nvPTXCompilerGetCompiledProgramSize");
  library->bind(compiler.program.get, "nvPTXCompilerGetCompiledProgram");
  library->bind(compiler.errors.size, "nvPTXCompilerGetErrorLogSize");
  library->bind(compiler.errors.get, "nvPTXCompilerGetErrorLog");
  library->bind(compiler.remarks.size, "nvPTXCompilerGetInfoLogSize");
  library->bind(compiler.remarks.get, "nvPTXCompilerGetInfoLog");
  return compiler;
}

const Result<Compiler>& find_compiler() {
  static const Result<Compiler> compiler = open_compiler();
  // The log is written after the initialiser has ended, since a handler may call back into the library.
  static std::atomic_flag logged;
  if (!compiler && !logged.test_and_set())
    log_note("the driver will compile kernels as it loads them: {}", compiler.rejection().reason);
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

// Of the last mention, since warnings come before the summary and may use the same words.
int number_before(std::string_view log, std::string_view words) {
  const size_t end = log.rfind(words);
  if (end == std::string_view::npos || end == 0) return 0;
  const size_t begin = log.find_last_not_of("0123456789", end - 1) + 1;
  int number = 0;
  std::from_chars(log.data() + begin, log.data() + end, number);
  return number;
}

}  // namespace

std::string compiler_name() {
  const Result<Compiler>& compiler = find_compiler();
  return compiler ? compiler->name : "";
}

Binary read_resources(std::string_view log) {
  return {.registers = number_before(log, " registers"),
          .spilled_bytes = number_before(log, " bytes spill stores")};
}

Binary compile_ptx(const std::string& source, const std::string& architecture) {
  const Result<Compiler>& compiler = find_compiler();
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
