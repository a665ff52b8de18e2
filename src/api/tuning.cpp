// TuningTable and tune().
#include <algorithm>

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

namespace {

TuningTable tune_all(const Device& device, const std::vector<Case>& layers, const Options& options,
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
  const BuildOptions build_options = detail::Access::build_options(present, options);
  std::vector<TuningJob> jobs;
  for (const Case& layer : layers) {
    const Choice current = select_plan(layer.problem, backend.target(), backend.chip(), build_options);
    jobs.push_back({std::ssize(jobs), &layer, to_string(current.candidate.tiling)});
  }

  std::mutex mutex;
  std::vector<std::vector<Trial>> by_layer(layers.size());
  const auto trial_ended = [&](const Trial& trial) {
    log_note("tried --tiling={}: {} {:.2f} us {}", trial.tiling, name(trial.status), trial.us, trial.note);
    const std::lock_guard lock(mutex);
    by_layer[trial.index].push_back(trial);
  };
  TrialObserver nobody;
  TrialRunner runner(opened, nobody);
  run_tuner(runner, jobs, {build_options.search, budget.candidates, budget.seconds, usable_cores()},
            {trial_ended, [](int64_t) {}});

  auto table = std::make_shared<Table>();
  for (size_t i = 0; i < layers.size(); i++) {
    const std::vector<Trial>& trials = by_layer[i];
    const Trial* fastest = fastest_trial(trials);
    const auto failed =
        std::ranges::find_if(trials, [](const Trial& trial) { return trial.status > Status::Rejected; });
    if (failed != trials.end() && (fastest == nullptr || runner.lost())) {
      fail(failed->status == Status::DeviceError ? Error::Kind::Device : Error::Kind::Internal,
           format("tuning failed at {}: {}", replay_line(layers[i].problem, failed->tiling), failed->note));
    }
    if (fastest != nullptr)
      table->add(backend.chip(), backend.target().name, layers[i].problem, fastest->us, fastest->tiling);
  }
  ensure(table->size() == layers.size(), "tuning tried no candidate");
  TuningTable handle;
  detail::Access::table(handle) = std::move(table);
  return handle;
}

}  // namespace

TuningTable v1::tune(const Device& device, const Description& description, const Options& options,
                     const TuningBudget& budget) {
  return tune_all(device, {{resolve(description)}}, options, budget);
}

TuningTable v1::tune(const Device& device, const Description& description, const SizeRange& range,
                     const Options& options, const TuningBudget& budget) {
  const Problem problem = resolve(description);
  const Description resizable = with_src_sizes(description, description.src.sizes);
  std::vector<Case> layers;
  for (const std::vector<int64_t>& sizes : bucket_examples(problem, sizing_of(resizable, problem), range))
    layers.push_back({resolve(with_src_sizes(resizable, sizes))});
  return tune_all(device, layers, options, budget);
}

}  // namespace convjit
