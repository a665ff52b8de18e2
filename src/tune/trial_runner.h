// Checks and times many problems on one device. Workers plan, compile, fill and compare at the same time,
// and take turns at the device. A trial that fails is a result, not an exception.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "check/check.h"
#include "compile/build.h"
#include "compile/devices.h"
#include "compile/kernel_cache.h"
#include "text/case.h"
#include "tune/shared_device.h"
#include "tune/timer.h"
#include "tune/trial.h"

namespace convjit {

// Hears what is going on, so that it can name the culprit if the process does not survive.
class TrialObserver {
 public:
  virtual ~TrialObserver() = default;
  virtual void thread_takes(const Trial& /*trial*/) {}
  virtual void device_runs(const Trial* /*trial*/) {}  // null when it has finished
  // After a fault, a CUDA context fails every later call of its process.
  virtual void device_lost(const Trial& /*trial*/) {}
};

class TrialRunner {
 public:
  TrialRunner(const OpenDevice& device, TrialObserver& observer);

  const KernelCache& cache() const { return cache_; }
  const SharedDevice& device() const { return *device_; }
  bool lost() const { return lost_; }

  // Runs `work` on that many threads, from which everything below is called.
  void employ(int workers, const std::function<void()>& work);

  // Checks the plan that creation would pick against the reference, in all passes.
  Trial check(int64_t index, const Case& layer, const BuildOptions& options, const CheckOptions& checks);
  // Checks the plan that creation would pick in the exact pass, and then times it.
  Trial bench(int64_t index, const Case& layer, const BuildOptions& options, const CheckOptions& checks);

  // The steps of a trial, for those who pick their own plans.

  // Runs `steps`, and turns what they throw into the trial's status.
  void attempt(Trial& trial, const Problem& problem, const std::function<void()>& steps);
  void record(Trial& trial, const Choice& choice, const Executable& executable);
  // Waits until there is room for checking this problem. The room is held as long as the result.
  std::shared_ptr<void> reserve_memory(const Problem& problem);
  // On the serving thread: runs `kernels` before the observer, and waits for the device.
  void launch(const Trial& trial, const std::function<void()>& kernels);
  void verify(Trial& trial, const Executable& executable, PreparedCheck& check);
  void time(Trial& trial, const Problem& problem, const Executable& executable, double give_up_us);

 private:
  Trial examine(int64_t index, const Case& layer, const BuildOptions& options,
                const std::function<void(Trial&, const Built&)>& examination);
  RunConvolution launcher(const Trial& trial, const Executable& executable);

  std::shared_ptr<SharedDevice> device_;
  bool simulated_;
  TrialObserver& observer_;
  KernelCache cache_;
  Timer timer_;
  std::atomic<bool> lost_ = false;

  std::mutex memory_mutex_;
  std::condition_variable memory_freed_;
  int64_t memory_held_ = 0;
};

// The simulator's speed says nothing about a kernel's.
void require_real_device(const OpenDevice& device);

}  // namespace convjit
