// tune: every gain is applied to the table as it then is on disk, so neither an interruption nor another
// tuner loses anything.
#include <unistd.h>

#include <algorithm>
#include <set>

#include "cli/commands.h"
#include "cli/report.h"
#include "search/table.h"
#include "support/stopwatch.h"
#include "tune/trial_runner.h"
#include "tune/tuner.h"

namespace convjit::cli {
namespace {

// Each costs a new process, and a problem with this many has a fault that tuning will not mend.
constexpr int kMaxFaults = 3;

class Tuning final : public TrialJob {
 public:
  explicit Tuning(const Settings& settings) : settings_(settings), log_(settings.csv) {
    if (!settings.problem_words.empty() || settings.tables.empty()) {
      std::set<std::string> seen;
      for (Case& layer : problems_in_range(settings)) {
        if (seen.insert(to_string(layer.problem)).second) cases_.push_back(std::move(layer));
      }
    }
    trials_.resize(cases_.size());
    const OutputFile writable(settings.table_out);  // fail now, not after the first measurement
    if (::access(settings.table_out.c_str(), F_OK) == 0) table_ = Table::load(settings.table_out);
    for (const std::string& path : settings.tables) merged_.merge(Table::load(path));
  }

  ExitCode run() {
    if (!settings_.tables.empty())
      table_.update(settings_.table_out, [&](Table& table) { table.merge(merged_); });
    if (!cases_.empty()) supervise(*this, std::ssize(cases_), settings_);
    console_.show_progress("");
    log_.finish();
    console_.write(format("{} trials in {:.1f} s, {} failed; {} has {} entries\n", tried_, watch_.seconds(),
                          failed_, settings_.table_out, table_.size()));
    return code_;
  }

  void work(TrialRunner& runner, std::span<const int64_t> pending, int workers, Reporter& reporter) override {
    std::vector<TuningJob> jobs;
    const Site site{"", runner.device().chip(), runner.device().target().name};
    for (int64_t i : pending) jobs.push_back({i, &cases_[i], incumbent(site, cases_[i].problem), trials_[i]});
    run_tuner(runner, jobs,
              {settings_.search, settings_.candidates, settings_.seconds - watch_.seconds(), workers},
              {[&](const Trial& trial) { reporter.trial_ended(trial); },
               [&](int64_t index) { reporter.problem_ended(index); }});
  }

  void begin(const Site& site) override {
    site_ = site;
    console_.write(describe_site(site));
    console_.write(format("{:>10} {:>10} {:>6}  problem\n", "best us", "model's us", "trials"));
  }

  void trial_ended(const Trial& trial) override {
    const Case& layer = cases_[trial.index];
    log_.add(layer, trial);
    trials_[trial.index].push_back(trial);
    if (trial.status != Status::Rejected) ++tried_;
    if (trial.status > Status::Rejected) {
      ++failed_;
      code_ = worse(code_, trial.status);
      console_.write(describe_failure(layer, trial, site_));
    }
    update_table(layer.problem, trial);
    console_.show_progress(format("{} of {} problems, {} trials", ended_, cases_.size(), tried_));
  }

  void problem_ended(int64_t index) override {
    ++ended_;
    std::vector<Trial> trials = std::move(trials_[index]);
    std::erase_if(trials, [](const Trial& trial) { return !trial.right(); });
    const Trial* best = fastest_trial(trials);
    if (best == nullptr) {
      code_ = worse(code_, Status::DeviceError);
      return console_.write(format("FAIL  {}\n{}", title(cases_[index]), indent("no candidate worked")));
    }
    const auto first = std::min_element(trials.begin(), trials.end(), [](const Trial& a, const Trial& b) {
      return static_cast<unsigned>(a.rank) < static_cast<unsigned>(b.rank);  // unranked ones last
    });
    console_.write(format("{:10.2f} {:10.2f} {:6}  {}\n{}", best->us, first->us, trials.size(),
                          title(cases_[index]), indent("--tiling=" + best->tiling)));
  }

  bool continues_after(const Trial& last) const override {
    const auto is_fault = [](const Trial& trial) { return trial.status == Status::Fault; };
    if (!is_fault(last)) return true;
    const std::vector<Trial>& trials = trials_[last.index];
    return !last.tiling.empty() && std::count_if(trials.begin(), trials.end(), is_fault) < kMaxFaults;
  }

 private:
  std::string incumbent(const Site& site, const Problem& problem) const {
    const std::vector<const TableEntry*> entries = table_.find(site.chip, site.target, problem, 1);
    return entries.empty() ? "" : entries.front()->tiling;
  }

  // An entry's old time stands only until its tiling has been measured again.
  void update_table(const Problem& problem, const Trial& trial) {
    const auto measures_entry = [&] {
      return !trial.tiling.empty() && trial.status != Status::DeviceError &&
             trial.tiling == incumbent(site_, problem);
    };
    const Trial* best = fastest_trial(trials_[trial.index]);
    const bool gains = best != nullptr && best == &trials_[trial.index].back();
    if (!gains && !measures_entry()) return;
    table_.update(settings_.table_out, [&](Table& table) {
      if (measures_entry()) table.remove(site_.chip, site_.target, problem);
      if (best != nullptr) table.add(site_.chip, site_.target, problem, best->us, best->tiling);
    });
  }

  const Settings& settings_;
  std::vector<Case> cases_;
  std::vector<std::vector<Trial>> trials_;  // by problem
  Table table_;                             // as the file last was
  Table merged_;                            // of --merge
  TrialLog log_;
  Console console_;
  Site site_;
  Stopwatch watch_;
  int64_t ended_ = 0, tried_ = 0, failed_ = 0;
  ExitCode code_ = kFine;
};

}  // namespace

ExitCode tune_problems(const Settings& settings) { return Tuning(settings).run(); }

}  // namespace convjit::cli
