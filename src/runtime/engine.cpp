#include "runtime/engine.h"

#include <algorithm>

#include "runtime/disk_cache.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/log.h"
#include "support/stopwatch.h"

namespace convjit {

LoadedKernel Engine::load(const Kernel& kernel) const {
  const std::string source = backend_->print(kernel);
  const std::string key = digest({source});
  std::promise<LoadedKernel> promise;
  Entry evicted;  // unloaded after the lock is released

  std::unique_lock lock(mutex_);
  const auto [entry, added] = entries_.try_emplace(key);
  entry->second.last_use = ++clock_;
  if (added) entry->second.kernel = promise.get_future().share();
  const std::shared_future<LoadedKernel> result = entry->second.kernel;
  if (entries_.size() > capacity_) {
    const auto oldest = std::min_element(entries_.begin(), entries_.end(), [](const auto& a, const auto& b) {
      return a.second.last_use < b.second.last_use;
    });
    evicted = std::move(oldest->second);
    entries_.erase(oldest);
  }
  lock.unlock();

  if (added) {
    try {
      promise.set_value(fetch(kernel, source));
    } catch (...) {
      promise.set_exception(std::current_exception());
      lock.lock();
      entries_.erase(key);  // the cause, such as exhausted memory, may pass
      lock.unlock();
    }
  }
  return result.get();
}

LoadedKernel Engine::fetch(const Kernel& kernel, const std::string& source) const {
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
