#include "runtime/driver.h"

#include <exception>
#include <new>
#include <optional>

#include "lower/lower.h"
#include "problem/case.h"
#include "runtime/engine.h"
#include "runtime/program_cache.h"
#include "search/table.h"
#include "support/log.h"

namespace convjit {
namespace {

constexpr int kMaxCompilations = 4;
// A few spilled registers cost less than a plan that the model expects to be this much slower.
constexpr double kSpillPenalty = 1.25;
// The built-in table was measured at a few batch sizes, and far from them the model knows better.
constexpr double kBuiltinBatchRatio = 2;

struct Offer {
  const TableEntry* entry = nullptr;
  Origin origin = Origin::UserTable;
  std::string tiling;
};

// What the tables have for a problem, in the order of precedence.
std::vector<Offer> offers_for(const Problem& problem, const Target& target, std::string_view chip,
                              const BuildOptions& options) {
  std::vector<Offer> offers;
  const auto consult = [&](const Table& table, double batch_ratio, Origin origin) {
    for (const TableEntry* entry : table.find(chip, target.name, problem, batch_ratio))
      offers.push_back({entry, origin, entry->tiling});
  };
  if (!options.search.tiling.empty()) return offers;
  if (options.table) consult(*options.table, Table::kAnyBatch, Origin::UserTable);
  if (!options.builtin_table) return offers;
  consult(Table::builtin(), kBuiltinBatchRatio, Origin::BuiltinTable);
  if (!problem.bias) return offers;
  // A bias hardly changes which tiling is best, and its gradient is cheapest in the same kernel.
  Problem bare = problem;
  bare.bias.reset();
  for (const TableEntry* entry : Table::builtin().find(chip, target.name, bare, kBuiltinBatchRatio)) {
    if (problem.direction == Direction::BackwardWeights)
      offers.push_back({entry, Origin::BuiltinTable, "bias/" + entry->tiling});
    offers.push_back({entry, Origin::BuiltinTable, entry->tiling});
  }
  return offers;
}

Selection select_among(const std::vector<Offer>& offers, const Problem& problem, const Target& target,
                       const SearchOptions& options) {
  for (const auto& [entry, origin, tiling] : offers) {
    std::string reason;
    try {
      Result<Choice> choice = plan_entry(problem, target, options, tiling);
      if (choice) return {std::move(*choice), origin};
      reason = choice.rejection().reason;
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::Input) throw;
      reason = error.what();
    }
    log_note("skipped the table's entry for {}: {}", entry->problem, reason);
  }
  return {choose(problem, target, options), options.tiling.empty() ? Origin::Model : Origin::Forced};
}

struct Winner {
  Selection selection;
  Compiled compiled;
  std::vector<std::string> passed_over;
  bool repeatable = true;  // no compilation failed, which another time it might not
};

// Compiles candidates one after another, and remembers the best so far.
class Attempts {
 public:
  explicit Attempts(const Engine& engine) : engine_(engine) {}

  void compile(Selection selection) {
    const std::string tiling = selection.choice.candidate.tiling;
    Program program = lower(*selection.choice.sequence);
    selection.choice.sequence.reset();
    ++count_;
    try {
      Compiled compiled(engine_, std::move(program));
      const int spilled = compiled.spilled_bytes;
      if (spilled > 0) notes_.push_back(format("--tiling={} spills {} bytes", tiling, spilled));
      if (!best_ || spilled == 0) best_.emplace(Winner{std::move(selection), std::move(compiled)});
    } catch (const Error& error) {
      notes_.push_back(format("--tiling={} does not compile: {}", tiling, error.what()));
      if (!first_error_) first_error_ = std::current_exception();
    }
  }

  // Whether a candidate of this predicted time could improve on what there is.
  bool wants(double predicted_us) const {
    if (count_ >= kMaxCompilations) return false;
    if (!best_) return true;
    // A table's entry was measured with its spills.
    return best_->compiled.spilled_bytes > 0 && best_->selection.origin == Origin::Model &&
           !best_->selection.choice.expects_spills &&
           predicted_us <= kSpillPenalty * best_->selection.choice.candidate.predicted_us;
  }

  Winner finish() {
    for (const std::string& note : notes_) log_note("{}", note);
    if (!best_) std::rethrow_exception(first_error_);
    best_->passed_over = std::move(notes_);
    best_->repeatable = !first_error_;
    return std::move(*best_);
  }

 private:
  const Engine& engine_;
  int count_ = 0;
  std::optional<Winner> best_;
  std::vector<std::string> notes_;
  std::exception_ptr first_error_;
};

// `tiling` follows the candidate at hand, for the report of a failure.
Winner compile_best(const Engine& engine, const Problem& problem, const SearchOptions& options,
                    const std::vector<Offer>& offers, std::string& tiling) {
  const Target& target = engine.backend().target();
  const Selection first = select_among(offers, problem, target, options);
  tiling = first.choice.candidate.tiling;
  Attempts attempts(engine);
  attempts.compile(first);
  if (first.origin != Origin::Forced && attempts.wants(0)) {
    for (const Candidate& candidate : shortlist(problem, target, options)) {
      if (!attempts.wants(candidate.predicted_us)) break;
      if (candidate.tiling == first.choice.candidate.tiling) continue;
      tiling = candidate.tiling;
      if (Result<Choice> choice = plan_candidate(problem, target, options, tiling))
        attempts.compile({std::move(*choice), Origin::Model});
    }
  }
  tiling = first.choice.candidate.tiling;
  return attempts.finish();
}

Built find_or_make(const Engine& engine, const Problem& problem, const BuildOptions& options,
                   std::string& tiling) {
  const Backend& backend = engine.backend();
  const std::vector<Offer> offers = offers_for(problem, backend.target(), backend.chip(), options);
  const ProgramCache::Key key(problem, options.search, join(offers, " ", [](const Offer& offer) {
                                return format("{}:{}", describe(offer.origin), offer.tiling);
                              }));
  if (std::optional<Built> found = engine.programs().find(key, backend)) return std::move(*found);

  const SizeTrace trace;
  Winner winner = compile_best(engine, problem, options.search, offers, tiling);
  Requirements requirements = trace.requirements();
  Executable executable(backend, winner.compiled);
  Built built{std::move(winner.selection), std::move(executable), std::move(winner.passed_over)};
  if (winner.repeatable)
    engine.programs().store(key, built, std::move(winner.compiled), std::move(requirements));
  return built;
}

}  // namespace

std::string_view describe(Origin origin) {
  constexpr std::string_view kTexts[] = {"the caller", "the tuning table", "the built-in table", "the model"};
  return kTexts[static_cast<int>(origin)];
}

Selection select_plan(const Problem& problem, const Target& target, std::string_view chip,
                      const BuildOptions& options) {
  return select_among(offers_for(problem, target, chip, options), problem, target, options.search);
}

Built build(const Engine& engine, const Problem& problem, const BuildOptions& options) {
  std::string tiling = options.search.tiling;
  std::optional<Built> built;
  with_reproducer(problem, engine.backend().target(), tiling,
                  [&] { built.emplace(find_or_make(engine, problem, options, tiling)); });
  if (log_enabled()) log_line("plan " + replay_line(problem, built->selection.choice.candidate.tiling));
  return std::move(*built);
}

std::string explain_plan(const Problem& problem, const Target& target, const SearchOptions& options,
                         const Selection& selection, const Executable* executable) {
  std::string text = explain(problem, target, options, selection.choice.candidate.tiling);
  if (!text.ends_with('\n')) text += '\n';
  text += format("tiling chosen by {}\n", describe(selection.origin));
  if (executable != nullptr) {
    text += format("compiled: {} kernel{}", executable->kernels(), executable->kernels() == 1 ? "" : "s");
    if (executable->registers() > 0) {
      text +=
          format(", {} registers, {} bytes spilled", executable->registers(), executable->spilled_bytes());
    }
    text += '\n';
  }
  return text;
}

std::string replay_line(const Problem& problem, std::string_view tiling) {
  return format("{}{}{}", to_string(problem), tiling.empty() ? "" : " --tiling=", tiling);
}

void with_reproducer(const Problem& problem, const Target& target, const std::string& tiling,
                     const std::function<void()>& stages) {
  const auto rethrow = [&](std::string_view message) {
    throw Error(Error::Kind::Internal, format("{}\nto reproduce: convjit check --target={} {}", message,
                                              target.name, replay_line(problem, tiling)));
  };
  try {
    stages();
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::Internal) throw;
    rethrow(error.what());
  } catch (const std::bad_alloc&) {
    fail_device("the host is out of memory");
  } catch (const std::exception& error) {
    rethrow(format("internal error: {}", error.what()));
  }
}

}  // namespace convjit
