#include "backend/opencl/loader.h"

#include <atomic>

#include "support/fork.h"
#include "support/shared_library.h"

namespace convjit::opencl {
namespace {

std::atomic<int> depth_at_start = 0;

Result<api::Loader> open_loader() {
  const std::string names[] = {"libOpenCL.so.1", "libOpenCL.so"};
  const Result<SharedLibrary> library = SharedLibrary::open(names);
  if (!library)
    return reject("no OpenCL loader: {}; install one (Debian and Ubuntu: ocl-icd-libopencl1)",
                  library.rejection().reason);
  api::Loader loader;
  try {
#define CONVJIT_BIND(result, name, ...) library->bind(loader.name, #name);
    CONVJIT_OPENCL_FUNCTIONS(CONVJIT_BIND)
#undef CONVJIT_BIND
  } catch (const Error& error) {
    return Rejection{error.what()};
  }
#define CONVJIT_FIND(result, name, ...) \
  loader.name = reinterpret_cast<decltype(loader.name)>(library->find(#name));
  CONVJIT_OPENCL_LATER_FUNCTIONS(CONVJIT_FIND)
#undef CONVJIT_FIND
  depth_at_start = fork_depth();
  return loader;
}

const char* remedy(std::string_view status) {
  if (status == "CL_INVALID_BUFFER_SIZE")
    return "; that is more than one buffer may hold, so use a smaller batch";
  if (status == "CL_MEM_OBJECT_ALLOCATION_FAILURE")
    return "; free some of the device's memory, or use a smaller batch";
  if (status == "CL_INVALID_CONTEXT")
    return "; give Device::from_opencl_queue a queue of the context to work in";
  return "";
}

}  // namespace

// Drivers start threads, which a forked child does not have.
bool is_forked() { return fork_depth() != depth_at_start; }

Result<const api::Loader*> find_loader() {
  // Never destroyed, since the destructors of other statics may still free device memory.
  static const auto& opened = *new Result<api::Loader>(open_loader());
  if (!opened) return opened.rejection();
  if (is_forked())
    return reject(
        "OpenCL cannot be used in a process that was forked after OpenCL had started; spawn it instead");
  return &*opened;
}

const api::Loader& cl() {
  const Result<const api::Loader*> found = find_loader();
  if (!found) fail(Error::Kind::Device, found.rejection().reason);
  return **found;
}

std::string describe(api::Status status) {
  switch (status) {
#define CONVJIT_NAME(official, value) \
  case value: return #official;
    CONVJIT_OPENCL_FAILURES(CONVJIT_NAME)
#undef CONVJIT_NAME
    default: return format("OpenCL error {}", status);
  }
}

void check(api::Status status, const char* action) {
  if (status != api::kSuccess)
    fail_device("cannot {}: {}{}", action, describe(status), remedy(describe(status)));
}

Owned own(api::Handle handle, api::Status (*release)(api::Handle)) {
  return {handle, [release](api::Handle owned) {
            if (!is_forked()) release(owned);
          }};
}

}  // namespace convjit::opencl
