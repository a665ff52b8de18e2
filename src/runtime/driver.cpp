#include "runtime/driver.h"

#include <exception>
#include <new>
#include <optional>

#include "lower/lower.h"
#include "problem/case.h"
#include "runtime/engine.h"
#include "search/table.h"
#include "support/log.h"

namespace convjit {
namespace {

constexpr int kMaxCompilations = 4;
// A few spilled registers cost less than a plan that the model expects to be this much slower.
constexpr double kSpillPenalty = 1.25;
// The built-in table was measured at a few batch sizes, and far from them the model knows better.
constexpr double kBuiltinBatchRatio = 2;

std::optional<Choice> from_table(const Table& table, const Problem& problem, const Target& target,
                                 std::string_view chip, const SearchOptions& options, double batch_ratio) {
  for (const TableEntry* entry : table.find(chip, target.name, problem, batch_ratio)) {
    std::string reason;
    try {
      Result<Choice> choice = plan_candidate(problem, target, options, entry->tiling);
      if (choice) return std::move(*choice);
      reason = choice.rejection().reason;
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::Input) throw;
      reason = error.what();
    }
    log_note("skipped the table's entry for {}: {}", entry->problem, reason);
  }
  return std::nullopt;
}

// Compiles candidates one after another, and remembers the best so far.
class Attempts {
 public:
  explicit Attempts(const Engine& engine) : engine_(engine) {}

  void compile(Selection selection) {
    const std::string tiling = selection.choice.candidate.tiling;
    const Program program = lower(*selection.choice.sequence);
    ++count_;
    try {
      Executable executable(engine_, program);
      const int spilled = executable.spilled_bytes();
      if (spilled > 0) notes_.push_back(format("--tiling={} spills {} bytes", tiling, spilled));
      if (!best_ || spilled == 0) best_.emplace(Built{std::move(selection), std::move(executable)});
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
    return best_->executable.spilled_bytes() > 0 && best_->selection.origin == Origin::Model &&
           predicted_us <= kSpillPenalty * best_->selection.choice.candidate.predicted_us;
  }

  Built finish() {
    for (const std::string& note : notes_) log_note("{}", note);
    if (!best_) std::rethrow_exception(first_error_);
    best_->passed_over = std::move(notes_);
    return std::move(*best_);
  }

 private:
  const Engine& engine_;
  int count_ = 0;
  std::optional<Built> best_;
  std::vector<std::string> notes_;
  std::exception_ptr first_error_;
};

}  // namespace

std::string_view describe(Origin origin) {
  constexpr std::string_view kTexts[] = {"the caller", "the tuning table", "the built-in table", "the model"};
  return kTexts[static_cast<int>(origin)];
}

Selection select_plan(const Problem& problem, const Target& target, std::string_view chip,
                      const BuildOptions& options) {
  const SearchOptions& search = options.search;
  if (!search.tiling.empty()) return {choose(problem, target, search), Origin::Forced};
  if (options.table) {
    if (auto choice = from_table(*options.table, problem, target, chip, search, Table::kAnyBatch)) {
      return {std::move(*choice), Origin::UserTable};
    }
  }
  if (options.builtin_table) {
    if (auto choice = from_table(Table::builtin(), problem, target, chip, search, kBuiltinBatchRatio)) {
      return {std::move(*choice), Origin::BuiltinTable};
    }
  }
  return {choose(problem, target, search), Origin::Model};
}

Built build(const Engine& engine, const Problem& problem, const BuildOptions& options) {
  const Target& target = engine.backend().target();
  std::string tiling = options.search.tiling;
  std::optional<Built> built;
  with_reproducer(problem, target, tiling, [&] {
    const Selection first = select_plan(problem, target, engine.backend().chip(), options);
    tiling = first.choice.candidate.tiling;
    Attempts attempts(engine);
    attempts.compile(first);
    if (first.origin != Origin::Forced && attempts.wants(0)) {
      for (const Candidate& candidate : rank_candidates(problem, target, options.search)) {
        if (!attempts.wants(candidate.predicted_us)) break;
        if (candidate.tiling == first.choice.candidate.tiling) continue;
        tiling = candidate.tiling;
        if (Result<Choice> choice = plan_candidate(problem, target, options.search, tiling)) {
          attempts.compile({std::move(*choice), Origin::Model});
        }
      }
    }
    tiling = first.choice.candidate.tiling;
    built.emplace(attempts.finish());
  });
  if (log_enabled()) log_line("plan " + replay_line(problem, built->selection.choice.candidate.tiling));
  return std::move(*built);
}

std::string explain_plan(const Problem& problem, const Target& target, const SearchOptions& options,
                         const Selection& selection, const Executable* executable) {
  SearchOptions chosen = options;
  const std::string& tiling = selection.choice.candidate.tiling;
  if (choose(problem, target, options).candidate.tiling != tiling) chosen.tiling = tiling;
  std::string text = explain(problem, target, chosen);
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
