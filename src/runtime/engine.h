// A device with its cache of loaded kernels: the way from a Kernel to something that can be launched.
#pragma once

#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "backend/backend.h"

namespace convjit {

struct LoadedKernel {
  std::shared_ptr<const Module> module;
  int registers = 0;
  int spilled_bytes = 0;
};

class Engine {
 public:
  // Executables keep their own kernels alive, so `capacity` bounds only those that nobody uses.
  explicit Engine(std::shared_ptr<const Backend> backend, size_t capacity = 1024)
      : backend_(std::move(backend)), capacity_(capacity) {}

  const Backend& backend() const { return *backend_; }

  // From memory, from disk or from the compiler. Threads that want the same kernel share one compilation.
  LoadedKernel load(const Kernel& kernel) const;

 private:
  struct Entry {
    std::shared_future<LoadedKernel> kernel;
    uint64_t last_use = 0;
  };

  LoadedKernel fetch(const Kernel& kernel, const std::string& source) const;

  std::shared_ptr<const Backend> backend_;
  size_t capacity_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Entry> entries_;  // by the digest of the source
  mutable uint64_t clock_ = 0;
};

}  // namespace convjit
