// A device's back end with its caches, which turns a Kernel into something that can be launched.
#pragma once

#include <cstdint>
#include <future>

#include <memory>
#include <mutex>
#include <string>

#include "backend/backend.h"
#include "support/recent.h"

namespace convjit {

class ProgramCache;

struct LoadedKernel {
  std::shared_ptr<const Module> module;
  int registers = 0;
  int spilled_bytes = 0;
};

class KernelCache {
 public:
  // Executables keep their own kernels alive, so `capacity` bounds only those that nobody uses.
  explicit KernelCache(std::shared_ptr<const Backend> backend, size_t capacity = 1024);
  ~KernelCache();

  const Backend& backend() const { return *backend_; }
  ProgramCache& programs() const { return *programs_; }

  // Takes the kernel from memory, from disk or from the compiler. Threads that want the same one share a
  // compilation.
  LoadedKernel load(const Kernel& kernel) const;

 private:
  LoadedKernel fetch(const Kernel& kernel, const std::string& source) const;

  std::shared_ptr<const Backend> backend_;
  std::unique_ptr<ProgramCache> programs_;
  mutable std::mutex mutex_;
  mutable Recent<std::shared_future<LoadedKernel>> kernels_;  // by the digest of the source
};

}  // namespace convjit
