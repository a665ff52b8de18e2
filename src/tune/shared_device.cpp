#include "tune/shared_device.h"

#include <algorithm>
#include <utility>

#include "support/error.h"

namespace convjit {
namespace {

constexpr size_t kMaxSpareBytes = size_t{2} << 30;
constexpr size_t kMaxSpareBlocks = 256;

}  // namespace

void SharedDevice::serve(int workers, const std::function<void()>& work) {
  std::exception_ptr first_error;
  const auto worker = [&] {
    std::exception_ptr error;
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    if (!first_error) first_error = error;
    --workers_;
    changed_.notify_all();
  };
  std::vector<std::jthread> threads;
  threads.reserve(workers);
  {
    const std::lock_guard lock(mutex_);
    server_ = std::this_thread::get_id();
    try {
      for (; workers_ < workers; ++workers_) threads.emplace_back(worker);
    } catch (const std::system_error& error) {
      if (threads.empty()) fail_device("cannot start a thread: {}", error.what());
    }
  }
  serve_requests();
  threads.clear();
  if (first_error) std::rethrow_exception(first_error);
}

void SharedDevice::serve_requests() {
  std::unique_lock lock(mutex_);
  while (workers_ > 0) {
    // All waiting timings run in one quiet spell, or else each would wait for a compilation of its own.
    const bool was_quiet = std::exchange(quiet_, !timings_.empty() && resting_ == workers_);
    if (was_quiet && !quiet_) quiet_ended_.notify_all();
    std::deque<Request*>& queue = quiet_ ? timings_ : requests_;
    if (queue.empty()) {
      changed_.wait(lock);
      continue;
    }
    Request& request = *queue.front();
    queue.pop_front();
    lock.unlock();
    try {
      (*request.action)();
    } catch (...) {
      request.error = std::current_exception();
    }
    lock.lock();
    request.done = true;
    request.answered.notify_one();
  }
}

void SharedDevice::submit(std::deque<Request*>& queue, const std::function<void()>& action) const {
  std::unique_lock lock(mutex_);
  if (concurrent_ || workers_ == 0 || std::this_thread::get_id() == server_) {
    lock.unlock();
    return action();
  }
  const int rests = &queue == &timings_ ? 1 : 0;
  Request request{&action};
  queue.push_back(&request);
  resting_ += rests;
  changed_.notify_all();
  request.answered.wait(lock, [&] { return request.done; });
  quiet_ended_.wait(lock, [&] { return !quiet_; });
  resting_ -= rests;
  if (request.error) std::rethrow_exception(request.error);
}

void SharedDevice::use(const std::function<void()>& action) const { submit(requests_, action); }

void SharedDevice::use_undisturbed(const std::function<void()>& action) const {
  submit(target().is_cpu() ? timings_ : requests_, action);
}

void SharedDevice::wait(const std::function<void()>& block) const {
  std::unique_lock lock(mutex_);
  ++resting_;
  changed_.notify_all();
  lock.unlock();
  block();
  lock.lock();
  quiet_ended_.wait(lock, [&] { return !quiet_; });
  --resting_;
}

std::shared_ptr<const Module> SharedDevice::load(const Binary& binary, const Kernel& kernel) const {
  // A CPU's loader only links, which many threads may do at once.
  if (target().is_cpu()) return device_->load(binary, kernel);
  std::shared_ptr<const Module> module;
  use([&] { module = device_->load(binary, kernel); });
  return {module.get(), [this, module](const Module*) mutable { use([&] { module.reset(); }); }};
}

std::unique_ptr<const Launch> SharedDevice::bind(std::shared_ptr<const Module> module, const KernelCall& call,
                                                 Cells cells) const {
  std::unique_ptr<const Launch> launch;
  use([&] { launch = device_->bind(std::move(module), call, cells); });
  return launch;
}

std::shared_ptr<void> SharedDevice::allocate(size_t bytes) const {
  if (concurrent_) return device_->allocate(bytes);
  std::shared_ptr<void> memory;
  use([&] {
    const auto spare =
        std::find_if(spare_.begin(), spare_.end(), [&](const auto& block) { return block.first == bytes; });
    if (spare == spare_.end()) {
      memory = device_->allocate(bytes);
    } else {
      memory = std::move(spare->second);
      spare_bytes_ -= bytes;
      spare_.erase(spare);
    }
  });
  void* const address = memory.get();
  return {address,
          [this, bytes, owner = std::move(memory)](void*) mutable { recycle(bytes, std::move(owner)); }};
}

void SharedDevice::recycle(size_t bytes, std::shared_ptr<void> memory) const {
  use([&] {
    spare_.emplace_back(bytes, std::move(memory));
    spare_bytes_ += bytes;
    for (; spare_bytes_ > kMaxSpareBytes || spare_.size() > kMaxSpareBlocks; spare_.pop_front()) {
      spare_bytes_ -= spare_.front().first;
    }
  });
}

void SharedDevice::upload(void* device, const void* host, size_t bytes) const {
  use([&] { device_->upload(device, host, bytes); });
}

void SharedDevice::download(void* host, const void* device, size_t bytes) const {
  use([&] { device_->download(host, device, bytes); });
}

void SharedDevice::copy(void* to, const void* from, size_t bytes) const {
  use([&] { device_->copy(to, from, bytes); });
}

void SharedDevice::synchronize(const Queue& queue) const {
  use([&] { device_->synchronize(queue); });
}

std::vector<double> SharedDevice::time(const std::function<void(const Queue&)>& work, int repeats) const {
  std::vector<double> microseconds;
  use_undisturbed([&] { microseconds = device_->time(work, repeats); });
  return microseconds;
}

}  // namespace convjit
