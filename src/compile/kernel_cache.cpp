#include "compile/kernel_cache.h"

#include "compile/disk_cache.h"
#include "compile/encoding.h"
#include "compile/program_cache.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/log.h"
#include "support/stopwatch.h"

namespace convjit {
namespace {

Kernel heading_of(const KernelCall& call) {
  return {.name = call.name, .threads = call.threads, .shared_bytes = call.shared_bytes};
}

}  // namespace

KernelCache::KernelCache(std::shared_ptr<const Backend> backend, size_t capacity)
    : backend_(std::move(backend)),
      programs_(std::make_unique<ProgramCache>(*this, capacity)),
      kernels_(capacity) {}

KernelCache::~KernelCache() = default;

LoadedKernel KernelCache::load(const Kernel& kernel) const {
  const std::string source = backend_->print(kernel);
  const std::string key = digest({source});
  return share(key, [&] { return fetch(key, kernel, source); });
}

std::shared_ptr<const Module> KernelCache::find(const std::string& key, const KernelCall& call) const {
  std::shared_future<LoadedKernel> known;
  {
    const std::lock_guard lock(mutex_);
    if (const std::shared_future<LoadedKernel>* found = kernels_.find(key)) known = *found;
  }
  if (known.valid()) return known.get().module;
  const std::optional<LoadedKernel> stored = load_from_disk(key, heading_of(call));
  return stored ? share(key, [&] { return *stored; }).module : nullptr;
}

std::shared_ptr<const Module> KernelCache::adopt(const std::string& key, const KernelCall& call,
                                                 const Binary& binary) const {
  const Kernel kernel = heading_of(call);
  const auto make = [&] {
    return binary.is_source ? fetch(key, kernel, binary.bytes) : load_binary(key, binary, kernel);
  };
  return share(key, make).module;
}

LoadedKernel KernelCache::share(const std::string& key, const std::function<LoadedKernel()>& make) const {
  std::promise<LoadedKernel> promise;
  std::optional<std::shared_future<LoadedKernel>> evicted;  // unloaded after the lock is released

  std::unique_lock lock(mutex_);
  const std::shared_future<LoadedKernel>* known = kernels_.find(key);
  const bool added = known == nullptr;
  const std::shared_future<LoadedKernel> result = added ? promise.get_future().share() : *known;
  if (added) evicted = kernels_.insert(key, result);
  lock.unlock();

  if (added) {
    try {
      promise.set_value(make());
    } catch (...) {
      promise.set_exception(std::current_exception());
      lock.lock();
      kernels_.erase(key);  // the cause, such as exhausted memory, may pass
      lock.unlock();
    }
  }
  return result.get();
}

LoadedKernel KernelCache::load_binary(const std::string& key, const Binary& binary,
                                      const Kernel& kernel) const {
  return {key, backend_->load(binary, kernel), binary.registers, binary.spilled_bytes};
}

std::optional<LoadedKernel> KernelCache::load_from_disk(const std::string& key, const Kernel& kernel) const {
  const std::optional<std::string> bytes = read(key);
  try {
    if (bytes) return load_binary(key, decode<Binary>(*bytes), kernel);
  } catch (const Error& error) {
    log_note("the cache's entry for {} does not load: {}", kernel.name, error.what());
  }
  return std::nullopt;
}

LoadedKernel KernelCache::fetch(const std::string& key, const Kernel& kernel,
                                const std::string& source) const {
  if (std::optional<LoadedKernel> stored = load_from_disk(key, kernel)) return std::move(*stored);
  const Stopwatch watch;
  const Binary binary = backend_->compile(source);
  log_note("compiled {} for {} in {:.0f} ms: {} bytes, {} registers, {} bytes spilled", kernel.name,
           backend_->target().name, watch.milliseconds(), binary.bytes.size(), binary.registers,
           binary.spilled_bytes);
  LoadedKernel loaded = load_binary(key, binary, kernel);
  write(key, encode(binary));
  return loaded;
}

std::optional<std::string> KernelCache::disk_key(const std::string& key) const {
  const std::string compiler = backend_->compiler();
  if (compiler.empty()) return std::nullopt;
  return digest({key, build_id(), compiler, backend_->target().name});
}

std::optional<std::string> KernelCache::read(const std::string& key) const {
  const std::optional<std::string> name = disk_key(key);
  return name ? DiskCache::configured().find(*name) : std::nullopt;
}

void KernelCache::write(const std::string& key, std::string_view bytes) const {
  if (const std::optional<std::string> name = disk_key(key)) DiskCache::configured().store(*name, bytes);
}

}  // namespace convjit
