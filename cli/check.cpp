// check and bench: one trial for each problem, shown in the problems' order.
#include <atomic>
#include <cmath>
#include <map>

#include "cli/commands.h"
#include "cli/report.h"
#include "problem/arguments.h"
#include "tune/trial_runner.h"

namespace convjit::cli {
namespace {

class Survey final : public TrialJob {
 public:
  explicit Survey(const Settings& settings)
      : settings_(settings),
        timed_(settings.command == Command::Bench),
        cases_(problems_in_range(settings, &skipped_)),
        options_(build_options(settings)),
        log_(settings.csv) {}

  ExitCode run() {
    supervise(*this, std::ssize(cases_), settings_);
    console_.show_progress("");
    log_.finish();
    if (timings_ > 1) {
      console_.write(format("geometric mean {:.2f} us, {:.0f}% of the floor's speed\n",
                            std::exp(log_us_ / timings_),
                            100 * std::exp((log_floor_us_ - log_us_) / timings_)));
    }
    console_.write(format("{} passed, {} failed{}\n", shown_ - failed_, failed_,
                          skipped_ > 0 ? format(", {} skipped", skipped_) : ""));
    return code_;
  }

  void work(TrialRunner& runner, std::span<const int64_t> pending, int workers, Reporter& reporter) override {
    const auto full_check_flops = static_cast<int64_t>(std::min(settings_.full_check_gflop * 1e9, 4e18));
    std::atomic<size_t> next = 0;
    runner.employ(static_cast<int>(std::min<size_t>(workers, pending.size())), [&] {
      for (size_t i = next++; i < pending.size() && !runner.lost(); i = next++) {
        const int64_t index = pending[i];
        const Case& layer = cases_[index];
        const BuildOptions options = options_for(layer, runner.device().target(), options_);
        const CheckOptions checks{settings_.seed, layer.values, full_check_flops};
        reporter.trial_ended(timed_ ? runner.bench(index, layer, options, checks)
                                    : runner.check(index, layer, options, checks));
      }
    });
  }

  void begin(const Site& site) override {
    site_ = site;
    console_.write(describe_site(site));
    if (timed_)
      console_.write(format("{:>10} {:>9} {:>8} {:>6}  problem\n", "us", "TFLOP/s", "GB/s", "floor"));
  }

  void trial_ended(const Trial& trial) override { waiting_[trial.index] = trial; }

  void problem_ended(int64_t /*index*/) override {
    for (; !waiting_.empty() && waiting_.begin()->first == shown_; ++shown_) {
      show(cases_[shown_], waiting_.extract(shown_).mapped());
    }
    console_.show_progress(format("{} of {}, {} failed", ++ended_, cases_.size(), failed_));
  }

  bool continues_after(const Trial& /*trial*/) const override { return false; }

 private:
  void show(const Case& layer, const Trial& trial) {
    log_.add(layer, trial);
    code_ = worse(code_, trial.status);
    if (!trial.right()) {
      ++failed_;
      return console_.write(describe_failure(layer, trial, site_));
    }
    if (timed_)
      return console_.write(format("{}  {}\n{}", figures(layer, trial), title(layer), indent(trial.note)));
    const std::string sampled =
        trial.compared < trial.elements ? format("  (sampled {} of {})", trial.compared, trial.elements) : "";
    console_.write(format("ok    {}{}\n{}", title(layer), sampled, indent(trial.note)));
  }

  std::string figures(const Case& layer, const Trial& trial) {
    if (trial.us > 0 && trial.floor_us > 0) {
      ++timings_;
      log_us_ += std::log(trial.us);
      log_floor_us_ += std::log(trial.floor_us);
    }
    const double us = std::max(trial.us, 1e-3);
    return format("{:10.2f} {:9.3f} {:8.1f} {:5.0f}%", trial.us,
                  static_cast<double>(count_flops(layer.problem)) / us / 1e6,
                  static_cast<double>(count_bytes(layer.problem)) / us / 1e3, 100 * trial.floor_us / us);
  }

  const Settings& settings_;
  bool timed_;
  int64_t skipped_ = 0;
  std::vector<Case> cases_;
  BuildOptions options_;
  TrialLog log_;
  Console console_;
  Site site_;

  std::map<int64_t, Trial> waiting_;  // for their turn to be shown
  int64_t ended_ = 0, shown_ = 0, failed_ = 0;
  int timings_ = 0;
  double log_us_ = 0, log_floor_us_ = 0;
  ExitCode code_ = kFine;
};

}  // namespace

ExitCode check_or_bench(const Settings& settings) { return Survey(settings).run(); }

}  // namespace convjit::cli
