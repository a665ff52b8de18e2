#include "tune/tuner.h"

#include <algorithm>
#include <utility>

#include "lower/lower.h"
#include "support/stopwatch.h"
#include "tune/candidate_order.h"
#include "tune/trial_runner.h"

namespace convjit {
namespace {

// A candidate that is this much behind the best after one replay will not catch up.
constexpr double kHopeless = 1.3;

// The tuning of one problem, which any number of workers may join.
class Contest {
 public:
  Contest(TrialRunner& runner, const TuningJob& job, const TunerOptions& options, double seconds)
      : runner_(runner), job_(job), problem_(job.layer->problem), options_(options), seconds_(seconds) {}

  // Returns when there is nothing more to start.
  void work(const TunerListener& listener) {
    std::call_once(opened_, [&] { open(listener); });
    while (std::optional<Trial> trial = next()) {
      runner_.attempt(*trial, problem_, [&] { measure(*trial); });
      conclude(*trial);
      listener.trial_ended(*trial);
    }
  }

 private:
  void open(const TunerListener& listener) {
    Trial ranking{{.index = job_.index}};
    runner_.attempt(ranking, problem_, [&] {
      order_ = CandidateOrder(rank_candidates(problem_, runner_.device().target(), options_.search));
    });
    if (!ranking.right()) listener.trial_ended(ranking);
    incumbent_ = job_.incumbent;
    for (const Trial& trial : job_.earlier) {
      if (trial.tiling == incumbent_) incumbent_.clear();
      take(trial.tiling);
      ++started_;
      conclude(trial);
    }
  }

  Trial trial_of(const CandidateOrder::Pick& pick, std::string text) const {
    return {{.index = job_.index, .rank = pick.rank, .predicted_us = pick.candidate.predicted_us},
            std::move(text)};
  }

  // A table's text may be no tiling at all, which its trial then reports.
  Trial take(const std::string& text) {
    const Result<Tiling> tiling = read_tiling(text);
    return trial_of(tiling ? order_.take(*tiling) : CandidateOrder::Pick{}, text);
  }

  std::optional<Trial> next() {
    const std::lock_guard lock(mutex_);
    if (runner_.lost() || (started_ > 0 && watch_.seconds() > seconds_) || started_ >= options_.candidates)
      return {};
    ++started_;
    if (!incumbent_.empty()) return take(std::exchange(incumbent_, ""));
    const std::optional<CandidateOrder::Pick> pick = order_.next(fastest_);
    if (!pick) return {};
    return trial_of(*pick, to_string(pick->candidate.tiling));
  }

  void conclude(const Trial& trial) {
    const std::lock_guard lock(mutex_);
    if (trial.status == Status::Rejected) --started_;  // it cost next to nothing
    if (!trial.right() || trial.us >= fastest_us_) return;
    fastest_ = parse_tiling(trial.tiling);
    fastest_us_ = trial.us;
  }

  double give_up_us() {
    const std::lock_guard lock(mutex_);
    return kHopeless * fastest_us_;
  }

  void measure(Trial& trial) {
    const auto plan = trial.tiling == job_.incumbent ? plan_entry : plan_candidate;
    const Result<Choice> choice =
        plan(problem_, runner_.device().target(), options_.search, parse_tiling(trial.tiling));
    if (!choice) fail_input("{}", choice.rejection().reason);
    const Executable executable(runner_.cache(), lower(*choice->sequence));
    runner_.record(trial, *choice, executable);
    verify(trial, choice->problem, executable);
    if (trial.right()) runner_.time(trial, choice->problem, executable, give_up_us());
  }

  void verify(Trial& trial, const Problem& decided, const Executable& executable) {
    std::unique_lock lock(check_mutex_, std::defer_lock);
    runner_.device().wait([&] { lock.lock(); });
    if (!room_) room_ = runner_.reserve_memory(decided);
    // Candidates may decide the algorithm differently.
    if (!check_ || checked_ != decided) {
      check_.reset();
      check_.emplace(runner_.device(), decided, TestData::Integers,
                     CheckOptions{.values = job_.layer->values});
      checked_ = decided;
    }
    runner_.verify(trial, executable, *check_);
    if (!trial.right()) check_.reset();  // a wrong kernel may have damaged the inputs
  }

  TrialRunner& runner_;
  const TuningJob& job_;
  const Problem& problem_;
  const TunerOptions& options_;
  double seconds_;
  Stopwatch watch_;
  std::once_flag opened_;

  std::mutex mutex_;
  CandidateOrder order_{{}};
  std::string incumbent_;
  int started_ = 0;
  std::optional<Tiling> fastest_;
  double fastest_us_ = std::numeric_limits<double>::infinity();

  std::mutex check_mutex_;
  std::shared_ptr<void> room_;
  std::optional<PreparedCheck> check_;
  Problem checked_;
};

// Hands out contests. One ends, and frees its memory, when its last worker leaves.
class Schedule {
 public:
  Schedule(TrialRunner& runner, std::span<const TuningJob> jobs, const TunerOptions& options,
           const TunerListener& listener)
      : runner_(runner), jobs_(jobs), options_(options), listener_(listener) {}

  void work() {
    while (const std::shared_ptr<Contest> contest = join()) {
      contest->work(listener_);
      const std::lock_guard lock(mutex_);
      std::erase(open_, contest);
    }
  }

 private:
  std::shared_ptr<Contest> join() {
    const std::lock_guard lock(mutex_);
    if (next_ < jobs_.size()) {
      const auto unfinished = static_cast<double>(jobs_.size() - next_ + open_.size());
      const double share =
          (options_.seconds - watch_.seconds()) * std::min(1.0, options_.workers / unfinished);
      const TuningJob& job = jobs_[next_++];
      return open_.emplace_back(new Contest(runner_, job, options_, share),
                                [this, &job](const Contest* contest) {
                                  delete contest;
                                  listener_.problem_ended(job.index);
                                });
    }
    if (open_.empty()) return nullptr;
    // The youngest has the most left to do, and goes to the back of the line for the next helper.
    std::rotate(open_.begin(), open_.end() - 1, open_.end());
    return open_.front();
  }

  TrialRunner& runner_;
  std::span<const TuningJob> jobs_;
  const TunerOptions& options_;
  const TunerListener& listener_;
  Stopwatch watch_;
  std::mutex mutex_;
  size_t next_ = 0;
  std::vector<std::shared_ptr<Contest>> open_;
};

}  // namespace

void run_tuner(TrialRunner& runner, std::span<const TuningJob> jobs, const TunerOptions& options,
               const TunerListener& listener) {
  Schedule schedule(runner, jobs, options, listener);
  runner.employ(options.workers, [&] { schedule.work(); });
}

const Trial* fastest_trial(std::span<const Trial> trials) {
  const Trial* fastest = nullptr;
  for (const Trial& trial : trials) {
    if (trial.right() && (fastest == nullptr || trial.us < fastest->us)) fastest = &trial;
  }
  return fastest;
}

}  // namespace convjit
