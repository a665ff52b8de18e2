#include "compile/kernel_cache.h"

#include "compile/disk_cache.h"
#include "compile/program_cache.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/log.h"
#include "support/stopwatch.h"

namespace convjit {

KernelCache::KernelCache(std::shared_ptr<const Backend> backend, size_t capacity)
    : backend_(std::move(backend)), programs_(std::make_unique<ProgramCache>(capacity)), kernels_(capacity) {}

KernelCache::~KernelCache() = default;

LoadedKernel KernelCache::load(const Kernel& kernel) const {
  const std::string source = backend_->print(kernel);
  const std::string key = digest({source});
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
      promise.set_value(fetch(kernel, source));
    } catch (...) {
      promise.set_exception(std::current_exception());
      lock.lock();
      kernels_.erase(key);  // the cause, such as exhausted memory, may pass
      lock.unlock();
    }
  }
  return result.get();
}

LoadedKernel KernelCache::fetch(const Kernel& kernel, const std::string& source) const {
  const auto load_binary = [&](const Binary& binary) {
    return LoadedKernel{backend_->load(binary, kernel), binary.registers, binary.spilled_bytes};
  };
  const std::string compiler = backend_->compiler();
  const std::string key = digest({source, compiler, backend_->target().name});
  const DiskCache disk = compiler.empty() ? DiskCache("") : DiskCache::configured();
  if (const std::optional<Binary> binary = disk.find(key)) {
    try {
      return load_binary(*binary);
    } catch (const Error& error) {
      log_note("cache entry {} does not load: {}", key, error.what());
    }
  }
  const Stopwatch watch;
  const Binary binary = backend_->compile(source);
  log_note("compiled {} for {} in {:.0f} ms: {} bytes, {} registers, {} bytes spilled", kernel.name,
           backend_->target().name, watch.milliseconds(), binary.bytes.size(), binary.registers,
           binary.spilled_bytes);
  LoadedKernel loaded = load_binary(binary);
  disk.store(key, binary);
  return loaded;
}

}  // namespace convjit
