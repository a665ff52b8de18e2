// A device's back end with its caches, which turns a Kernel into something that can be launched.
#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "backend/backend.h"
#include "support/recent.h"

namespace convjit {

class ProgramCache;

struct LoadedKernel {
  std::string key;  // the digest of its source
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
  // For the kernels of a stored program. The first gives null unless the binary is in memory or on disk.
  std::shared_ptr<const Module> find(const std::string& key, const KernelCall& call) const;
  std::shared_ptr<const Module> adopt(const std::string& key, const KernelCall& call,
                                      const Binary& binary) const;

  // The disk cache, under keys that also name this build, the compiler and the target. It keeps nothing for a
  // back end whose binaries are not worth keeping.
  std::optional<std::string> read(const std::string& key) const;
  void write(const std::string& key, std::string_view bytes) const;

 private:
  LoadedKernel share(const std::string& key, const std::function<LoadedKernel()>& make) const;
  LoadedKernel load_binary(const std::string& key, const Binary& binary, const Kernel& kernel) const;
  std::optional<LoadedKernel> load_from_disk(const std::string& key, const Kernel& kernel) const;
  LoadedKernel fetch(const std::string& key, const Kernel& kernel, const std::string& source) const;
  std::optional<std::string> disk_key(const std::string& key) const;

  std::shared_ptr<const Backend> backend_;
  std::unique_ptr<ProgramCache> programs_;
  mutable std::mutex mutex_;
  mutable Recent<std::shared_future<LoadedKernel>> kernels_;
};

}  // namespace convjit
