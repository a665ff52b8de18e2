#include "backend/cuda/driver.h"

#include <atomic>

#include "support/fork.h"
#include "support/shared_library.h"

namespace convjit::cuda {
namespace {

// CUDA 12.0 brought tensor maps, and kernels that belong to no context.
constexpr int kOldestVersion = 12000;

std::atomic<int> depth_at_start = 0;

const char* remedy(api::Status status) {
  switch (status) {
    case api::kOutOfMemory: return "; free some GPU memory, such as a framework's cache, and try again";
    case api::kNotInitialized: return "; if this process was forked after CUDA had started, spawn it instead";
    case api::kStub: return "; libcuda.so.1 is the toolkit's stub, so take its folder out of LD_LIBRARY_PATH";
    case api::kUnavailable: return "; another process has the GPU to itself, so wait or choose another";
    case api::kNoDevice: return "; check CUDA_VISIBLE_DEVICES, and that nvidia-smi lists a GPU";
    case api::kInvalidImage:
    case api::kInvalidPtx:
    case api::kNewerPtx: return "; update the NVIDIA driver";
    case api::kNoCompiler: return "; install libnvidia-ptxjitcompiler.so.1, which is part of the driver";
    case api::kInvalidHandle: return "; check that the stream is alive, and belongs to this GPU";
    case api::kIllegalAddress:
      return "; check that every address is this GPU's memory and large enough. CUDA needs a new process now";
    case api::kDriverMismatch:
    case api::kNoCompatibility:
      return "; libcuda.so.1 does not match the kernel's module, so reboot after an update, or take a "
             "compatibility package out of LD_LIBRARY_PATH";
    default: return "";
  }
}

std::string describe(const api::Driver& driver, api::Status status) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  driver.cuGetErrorName(status, &name);
  driver.cuGetErrorString(status, &meaning);
  return (name && meaning ? format("{} ({})", name, meaning) : format("CUDA error {}", status)) +
         remedy(status);
}

Result<api::Driver> open_driver() {
  const std::string names[] = {"libcuda.so.1"};
  const Result<SharedLibrary> library = SharedLibrary::open(names);
  if (!library) {
    return reject("no NVIDIA driver: {}; install version 525 or newer, or give the container its GPU",
                  library.rejection().reason);
  }
  api::Driver driver{.path = library->path()};
  try {
    library->bind(driver.cuDriverGetVersion, "cuDriverGetVersion");
    if (driver.cuDriverGetVersion(&driver.version) == api::kSuccess && driver.version < kOldestVersion) {
      return reject("the NVIDIA driver supports CUDA {}.{}; update it to version 525 (CUDA 12.0) or newer",
                    driver.version / 1000, driver.version % 1000 / 10);
    }
#define CONVJIT_BIND(name, suffix, ...) library->bind(driver.name, #name suffix);
    CONVJIT_CUDA_FUNCTIONS(CONVJIT_BIND)
#undef CONVJIT_BIND
  } catch (const Error& error) {
    return Rejection{error.what()};
  }
  if (const api::Status status = driver.cuInit(0); status != api::kSuccess)
    return reject("cannot start the NVIDIA driver: {}", describe(driver, status));
  depth_at_start = fork_depth();
  return driver;
}

}  // namespace

bool is_forked() { return fork_depth() != depth_at_start; }

Result<const api::Driver*> find_driver() {
  // Never destroyed, since the destructors of other statics may still free device memory.
  static const auto& opened = *new Result<api::Driver>(open_driver());
  if (!opened) return opened.rejection();
  if (is_forked()) {
    return reject(
        "CUDA cannot be used in a process that was forked after CUDA had started; spawn it instead");
  }
  return &*opened;
}

const api::Driver& driver() {
  const Result<const api::Driver*> found = find_driver();
  if (!found) fail(Error::Kind::Device, found.rejection().reason);
  return **found;
}

std::string describe(api::Status status) { return describe(driver(), status); }

void check(api::Status status, const char* action) {
  if (status != api::kSuccess) fail_device("cannot {}: {}", action, describe(status));
}

ContextScope::ContextScope(const Context& context) : driver_(driver()) {
  api::Handle current = nullptr;
  check(driver_.cuCtxGetCurrent(&current), "find the current CUDA context");
  if (current == context.primary) return;
  int device = -1;
  if (current && driver_.cuCtxGetDevice(&device) == api::kSuccess && device == context.device) return;
  check(driver_.cuCtxPushCurrent(context.primary), "make the CUDA context current");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  api::Handle popped = nullptr;
  if (pushed_) driver_.cuCtxPopCurrent(&popped);
}

SetupScope::SetupScope(const Context& context) : context_(context), driver_(driver()) {
  check(driver_.cuThreadExchangeStreamCaptureMode(&capture_mode_), "relax the stream capture mode");
}

SetupScope::~SetupScope() { driver_.cuThreadExchangeStreamCaptureMode(&capture_mode_); }

}  // namespace convjit::cuda
