// TuningTable and tune().
#include "api/description.h"
#include "api/handles.h"
#include "search/table.h"
#include "support/fork.h"
#include "support/log.h"
#include "support/parallel.h"
#include "tune/trial_runner.h"
#include "tune/tuner.h"

namespace convjit {

TuningTable TuningTable::load(const std::string& path) {
  const ForkGuard guard;
  TuningTable handle;
  handle.table_ = std::make_shared<Table>(Table::load(path));
  return handle;
}

void TuningTable::save(const std::string& path) const {
  // A child would inherit the file's lock, and hold it for as long as it lives.
  const ForkGuard guard;
  Table().update(path, [&](Table& saved) {
    if (table_) saved.merge(*table_);
  });
}

void TuningTable::merge(const TuningTable& other) {
  if (!other.table_) return;
  auto merged = table_ ? std::make_shared<Table>(*table_) : std::make_shared<Table>();
  merged->merge(*other.table_);
  table_ = std::move(merged);
}

size_t TuningTable::size() const { return table_ ? table_->size() : 0; }

TuningTable v1::tune(const Device& device, const Description& description, const Options& options,
                     const TuningBudget& budget) {
  if (!(budget.seconds > 0) || budget.candidates < 1) {
    fail_input("the budget has {} seconds and {} candidates, but both must be positive", budget.seconds,
               budget.candidates);
  }
  if (!options.tiling.empty()) fail_input("options force a tiling, which leaves nothing to tune");
  const ForkGuard guard;
  const Device present = detail::Access::as_it_is_now(device);
  const OpenDevice& opened = detail::Access::state(present).device;
  require_real_device(opened);
  const Backend& backend = *opened.backend;
  const Case layer{resolve(description)};
  const BuildOptions build_options = detail::Access::build_options(options);
  const Choice current = select_plan(layer.problem, backend.target(), backend.chip(), build_options);
  const TuningJob job{.layer = &layer, .incumbent = to_string(current.candidate.tiling)};

  std::mutex mutex;
  std::vector<Trial> trials;
  const auto trial_ended = [&](const Trial& trial) {
    log_note("tried --tiling={}: {} {:.2f} us {}", trial.tiling, name(trial.status), trial.us, trial.note);
    const std::lock_guard lock(mutex);
    trials.push_back(trial);
  };
  TrialObserver nobody;
  TrialRunner runner(opened, nobody);
  run_tuner(runner, {&job, 1}, {build_options.search, budget.candidates, budget.seconds, usable_cores()},
            {trial_ended, [](int64_t) {}});

  const Trial* fastest = fastest_trial(trials);
  if (fastest == nullptr || runner.lost()) {
    const auto failed = std::find_if(trials.begin(), trials.end(),
                                     [](const Trial& trial) { return trial.status > Status::Rejected; });
    ensure(failed != trials.end(), "tuning tried no candidate");
    fail(failed->status == Status::DeviceError ? Error::Kind::Device : Error::Kind::Internal,
         format("tuning failed at {}: {}", replay_line(layer.problem, failed->tiling), failed->note));
  }
  auto table = std::make_shared<Table>();
  table->add(backend.chip(), backend.target().name, layer.problem, fastest->us, fastest->tiling);
  TuningTable handle;
  detail::Access::table(handle) = std::move(table);
  return handle;
}

}  // namespace convjit
