// Lets many threads prepare work for one device without disturbing its timings.
//
// It is a Backend whose every use of the device happens on one serving thread, a call at a time, while
// printing and compiling stay on the threads that ask. On a CPU the workers compete with the kernels
// themselves, so a timing there also waits until all of them stand still.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <list>
#include <mutex>
#include <thread>

#include "backend/backend.h"

namespace convjit {

// It must outlive the modules and the memory that it hands out.
class SharedDevice final : public Backend {
 public:
  // The calls of a `concurrent` device, which is never timed, run on the threads that make them.
  SharedDevice(std::shared_ptr<const Backend> device, bool concurrent)
      : device_(std::move(device)), concurrent_(concurrent) {}

  // Runs `work` on each of `workers` threads, and serves them from this one. Rethrows the first exception.
  void serve(int workers, const std::function<void()>& work);

  // These return when `action` has run on the serving thread.
  void use(const std::function<void()>& action) const;
  void use_undisturbed(const std::function<void()>& action) const;
  // Runs `block`, in which a worker sleeps until another has made progress.
  void wait(const std::function<void()>& block) const;

  const Target& target() const override { return device_->target(); }
  std::string chip() const override { return device_->chip(); }
  std::string compiler() const override { return device_->compiler(); }
  std::string print(const Kernel& kernel) const override { return device_->print(kernel); }
  Binary compile(const std::string& source) const override { return device_->compile(source); }
  std::shared_ptr<const Module> load(const Binary& binary, const Kernel& kernel) const override;
  std::unique_ptr<const Launch> bind(std::shared_ptr<const Module> module, const KernelCall& call,
                                     Cells cells) const override;
  std::shared_ptr<void> allocate(size_t bytes) const override;
  void upload(void* device, const void* host, size_t bytes) const override;
  void download(void* host, const void* device, size_t bytes) const override;
  void copy(void* to, const void* from, size_t bytes) const override;
  void synchronize(const Queue& queue) const override;
  std::vector<double> time(const std::function<void(const Queue&)>& work, int repeats) const override;

 private:
  struct Request {
    const std::function<void()>* action;
    bool done = false;
    std::exception_ptr error;
    std::condition_variable answered;
  };

  void submit(std::deque<Request*>& queue, const std::function<void()>& action) const;
  void serve_requests();
  void recycle(size_t bytes, std::shared_ptr<void> memory) const;

  std::shared_ptr<const Backend> device_;
  bool concurrent_;

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;      // wakes the server
  mutable std::condition_variable quiet_ended_;  // wakes the resting workers
  mutable std::deque<Request*> requests_, timings_;
  std::thread::id server_;
  int workers_ = 0;
  mutable int resting_ = 0;
  bool quiet_ = false;  // resting workers must not resume

  // Freed blocks, oldest first. The passes and directions of one layer ask for the same sizes again, and a
  // GPU's allocator takes milliseconds. Only the serving thread touches them.
  mutable std::list<std::pair<size_t, std::shared_ptr<void>>> spare_;
  mutable size_t spare_bytes_ = 0;
};

}  // namespace convjit
