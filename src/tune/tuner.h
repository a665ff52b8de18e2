// Finds fast tilings by measuring them. Each worker tunes a problem of its own while there are enough to go
// round, and then helps the others.
#pragma once

#include <functional>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "search/options.h"
#include "text/case.h"
#include "tune/trial.h"

namespace convjit {

class TrialRunner;

struct TuningJob {
  int64_t index = 0;
  const Case* layer = nullptr;
  std::string incumbent;       // a table's tiling, which is measured again first; or empty
  std::vector<Trial> earlier;  // of a run that was cut short; they count, and are not repeated
};

struct TunerOptions {
  SearchOptions search;
  int candidates = 32;                                       // for each problem
  double seconds = std::numeric_limits<double>::infinity();  // for all; each problem gets at least one trial
  int workers = 1;
};

// Both are called from several threads at once.
struct TunerListener {
  std::function<void(const Trial&)> trial_ended;
  std::function<void(int64_t index)> problem_ended;
};

void run_tuner(TrialRunner& runner, std::span<const TuningJob> jobs, const TunerOptions& options,
               const TunerListener& listener);

// The fastest of those that gave the right result, or null.
const Trial* fastest_trial(std::span<const Trial> trials);

}  // namespace convjit
