// Runs trials in a child process, so that a kernel that crashes, hangs or poisons the GPU's context costs
// only its own trial. The parent never opens a device: it collects the results, names the culprit, and
// starts a new child for the problems that are left.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "cli/settings.h"
#include "tune/trial.h"

namespace convjit {
class TrialRunner;
}

namespace convjit::cli {

// The child's end. Any thread may call it.
class Reporter {
 public:
  virtual ~Reporter() = default;
  virtual void trial_ended(const Trial& trial) = 0;
  virtual void problem_ended(int64_t index) = 0;
};

struct Site {
  std::string device, chip, target;
};

// The work, and what becomes of its results. A child starts with a copy of the parent's object.
class TrialJob {
 public:
  virtual ~TrialJob() = default;

  // In the child.
  virtual void work(TrialRunner& runner, std::span<const int64_t> pending, int workers,
                    Reporter& reporter) = 0;

  // In the parent, one call at a time. A problem ends exactly once.
  virtual void begin(const Site& site) = 0;
  virtual void trial_ended(const Trial& trial) = 0;
  virtual void problem_ended(int64_t index) = 0;
  // If not, the problem ends with this trial, and no later child repeats it. If so, it goes on until a child
  // reports its end.
  virtual bool continues_after(const Trial& trial) const = 0;
};

void supervise(TrialJob& job, int64_t problems, const Settings& settings);

}  // namespace convjit::cli
