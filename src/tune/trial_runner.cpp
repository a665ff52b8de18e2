#include "tune/trial_runner.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "check/check_choice.h"
#include "problem/arguments.h"

namespace convjit {
namespace {

constexpr int kWorkerNiceness = 10;

// For the tensors of all checks in flight. A check holds a few copies of each, and the device's memory
// must take one of them.
int64_t memory_budget() {
  return std::min(int64_t{::sysconf(_SC_PHYS_PAGES)} * ::sysconf(_SC_PAGESIZE) / 8, int64_t{6} << 30);
}

Status status_of(Error::Kind kind) {
  if (kind == Error::Kind::Input) return Status::Rejected;
  return kind == Error::Kind::Device ? Status::DeviceError : Status::Bug;
}

void record_check(Trial& trial, const CheckResult& result) {
  trial.compared = result.compared;
  trial.elements = result.elements;
  if (result.passed()) return;
  trial.status = Status::Wrong;
  trial.note = result.failure;
}

}  // namespace

TrialRunner::TrialRunner(const OpenDevice& device, TrialObserver& observer)
    : device_(std::make_shared<SharedDevice>(device.backend, device.simulated)),
      simulated_(device.simulated),
      observer_(observer),
      cache_(device_),
      timer_(*device_) {}

void TrialRunner::employ(int workers, const std::function<void()>& work) {
  device_->serve(workers, [&] {
    // The thread that serves the device must never wait for a core. On Linux this lowers only the calling
    // thread and those that it starts.
    ::setpriority(PRIO_PROCESS, 0, ::getpriority(PRIO_PROCESS, 0) + kWorkerNiceness);
    work();
  });
}

void TrialRunner::attempt(Trial& trial, const Problem& problem, const std::function<void()>& steps) {
  observer_.thread_takes(trial);
  trial.floor_us = floor_us(problem, device_->target());
  try {
    with_reproducer(problem, device_->target(), trial.tiling, steps);
  } catch (const Error& error) {
    trial.status = status_of(error.kind());
    trial.note = error.what();
  }
}

void TrialRunner::record(Trial& trial, const Choice& choice, const Executable& executable) {
  trial.tiling = to_string(choice.candidate.tiling);
  trial.predicted_us = choice.candidate.predicted_us;
  trial.workspace_bytes = executable.workspace_bytes();
  trial.kernels = static_cast<int>(executable.kernels());
  trial.registers = executable.registers();
  trial.spilled_bytes = executable.spilled_bytes();
  observer_.thread_takes(trial);
}

std::shared_ptr<void> TrialRunner::reserve_memory(const Problem& problem) {
  int64_t bytes = 0;
  for (const Argument& argument : list_arguments(problem)) bytes += argument.bytes();
  device_->wait([&] {
    std::unique_lock lock(memory_mutex_);
    memory_freed_.wait(lock, [&] { return memory_held_ == 0 || memory_held_ + bytes <= memory_budget(); });
    memory_held_ += bytes;
  });
  return {this, [this, bytes](void*) {
            const std::lock_guard lock(memory_mutex_);
            memory_held_ -= bytes;
            memory_freed_.notify_all();
          }};
}

void TrialRunner::launch(const Trial& trial, const std::function<void()>& kernels) {
  if (simulated_) return kernels();
  observer_.device_runs(&trial);
  try {
    kernels();
    device_->synchronize({});
  } catch (const Error& error) {
    try {
      device_->synchronize({});
    } catch (const Error&) {
      lost_ = true;
      Trial culprit = trial;
      culprit.status = Status::Fault;
      culprit.note = error.what();
      observer_.device_lost(culprit);
    }
    observer_.device_runs(nullptr);
    throw;
  }
  observer_.device_runs(nullptr);
}

RunConvolution TrialRunner::launcher(const Trial& trial, const Executable& executable) {
  return [this, &trial, &executable](std::span<void* const> arguments) {
    device_->use([&] { launch(trial, [&] { executable.run(arguments, {}); }); });
  };
}

void TrialRunner::verify(Trial& trial, const Executable& executable, PreparedCheck& check) {
  record_check(trial, check.verify(executable.workspace_bytes(), launcher(trial, executable)));
}

void TrialRunner::time(Trial& trial, const Problem& problem, const Executable& executable,
                       double give_up_us) {
  device_->use_undisturbed(
      [&] { launch(trial, [&] { trial.us = timer_.time(problem, executable, give_up_us); }); });
  if (trial.us > give_up_us) trial.status = Status::Slow;
}

Trial TrialRunner::examine(int64_t index, const Case& layer, const BuildOptions& options,
                           const std::function<void(Trial&, const Built&)>& examination) {
  Trial trial{{.index = index}, options.search.tiling};
  std::optional<Built> built;
  observer_.thread_takes(trial);
  try {
    built.emplace(build(cache_, layer.problem, options));
  } catch (const Error& error) {
    trial.status = status_of(error.kind());
    trial.note = error.what();
    return trial;
  }
  record(trial, built->choice, built->executable);
  trial.note = join(built->program.stored->passed_over, "\n");
  attempt(trial, layer.problem, [&] { examination(trial, *built); });
  return trial;
}

Trial TrialRunner::check(int64_t index, const Case& layer, const BuildOptions& options,
                         const CheckOptions& checks) {
  return examine(index, layer, options, [&](Trial& trial, const Built& built) {
    const Problem& problem = built.choice.problem;
    const std::shared_ptr<void> room = reserve_memory(problem);
    const auto run = [&](const Executable& kernels, std::span<void* const> arguments) {
      launcher(trial, kernels)(arguments);
    };
    record_check(trial, check_choice(cache_, device_->target(), options.search, built.choice,
                                     built.executable, run, checks));
  });
}

Trial TrialRunner::bench(int64_t index, const Case& layer, const BuildOptions& options,
                         const CheckOptions& checks) {
  return examine(index, layer, options, [&](Trial& trial, const Built& built) {
    const Problem& problem = built.choice.problem;
    {
      const std::shared_ptr<void> room = reserve_memory(problem);
      PreparedCheck check(*device_, problem, TestData::Integers, checks);
      verify(trial, built.executable, check);
    }
    if (trial.right()) time(trial, problem, built.executable, std::numeric_limits<double>::infinity());
  });
}

void require_real_device(const OpenDevice& device) {
  if (device.simulated) fail_input("device '{}' only checks kernels; timing needs a real one", device.name);
}

}  // namespace convjit
