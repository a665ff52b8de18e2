// The driver, opened on first use, and the context in which a device's calls run.
#pragma once

#include <string>

#include "backend/cuda/driver_api.h"
#include "support/error.h"

namespace convjit::cuda {

namespace api {

struct Driver {
#define CONVJIT_DECLARE(name, suffix, ...) Status (*name)(__VA_ARGS__) = nullptr;
  CONVJIT_CUDA_FUNCTIONS(CONVJIT_DECLARE)
#undef CONVJIT_DECLARE
  int version = 0;   // 12040 for CUDA 12.4
  std::string path;  // of the library, such as /usr/lib/libcuda.so.550.54.15
};

}  // namespace api

// The initialised driver, or why there is none. The first answer stands, except in a forked child.
Result<const api::Driver*> find_driver();
// Returns the driver, or throws a device error.
const api::Driver& driver();
// Whether this process was forked after the driver started. Its handles are then useless, even to free.
bool is_forked();

// "CUDA_ERROR_OUT_OF_MEMORY (out of memory)", and what to do about it where that is known.
std::string describe(api::Status status);
// A failure is a device error: "cannot <action>: <status>".
void check(api::Status status, const char* action);

struct Context {
  int device = 0;
  api::Handle primary = nullptr;  // shared with the CUDA runtime, and so with frameworks
};

// Keeps the thread's current context if that is on the device, and else makes the primary one current
// until it is destroyed.
class ContextScope {
 public:
  explicit ContextScope(const Context& context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const api::Driver& driver_;
  bool pushed_ = false;
};

// A ContextScope for loading, allocating and freeing, which would otherwise ruin any graph capture that is
// under way in the process.
class SetupScope {
 public:
  explicit SetupScope(const Context& context);
  ~SetupScope();
  SetupScope(const SetupScope&) = delete;
  SetupScope& operator=(const SetupScope&) = delete;

 private:
  ContextScope context_;
  const api::Driver& driver_;
  int capture_mode_ = api::kCaptureRelaxed;
};

// For destructors: calls `free` within a SetupScope, unless the driver is gone or has failed.
template <class Free>
void release(const Context& context, Free free) noexcept {
  if (is_forked()) return;
  try {
    const SetupScope scope(context);
    free(driver());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the resource went with the context.
  }
}

}  // namespace convjit::cuda
