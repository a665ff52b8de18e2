#include "backend/opencl/loader.h"

#include <unistd.h>

#include "support/shared_library.h"

namespace convjit::opencl {
namespace {

Result<api::Loader> open_loader() {
  const std::string names[] = {"libOpenCL.so.1", "libOpenCL.so"};
  const Result<SharedLibrary> library = SharedLibrary::open(names);
  if (!library) return reject("no OpenCL loader: {}", library.rejection().reason);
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
  return loader;
}

// Drivers start threads, which a forked child does not have.
bool is_forked() {
  static const pid_t first = getpid();
  return getpid() != first;
}

}  // namespace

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
  if (status != api::kSuccess) fail_device("cannot {}: {}", action, describe(status));
}

Owned own(api::Handle handle, api::Status (*release)(api::Handle)) {
  return {handle, [release](api::Handle owned) {
            if (!is_forked()) release(owned);
          }};
}

}  // namespace convjit::opencl
