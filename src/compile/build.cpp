#include "compile/build.h"

#include <exception>
#include <new>
#include <optional>

#include "compile/encoding.h"
#include "compile/exported.h"
#include "compile/kernel_cache.h"
#include "compile/program_cache.h"
#include "lower/lower.h"
#include "search/table.h"
#include "search/weights_layout.h"
#include "support/hash.h"
#include "support/log.h"
#include "text/case.h"

namespace convjit {
namespace {

constexpr int kMaxCompilations = 4;
// A few spilled registers cost less than a plan that the model expects to be this much slower.
constexpr double kSpillPenalty = 1.25;
// The built-in table was measured at a few batch sizes, and far from them the model knows better.
constexpr double kBuiltinBatchRatio = 2;

std::string_view describe(Origin origin) {
  constexpr std::string_view kTexts[] = {"the caller", "the tuning table", "the built-in table", "the model",
                                         "the exported kernels"};
  return kTexts[static_cast<int>(origin)];
}

void note_skipped(const Problem& problem, const Rejection& rejection) {
  log_note("skipped the table's entry for {}: {}", to_string(problem), rejection.reason);
}

// What the tables have for a problem, in the order of precedence.
std::vector<Candidate> table_entries(const Problem& problem, const Target& target, std::string_view chip,
                                     const BuildOptions& options) {
  std::vector<Candidate> entries;
  const auto consult = [&](const Table& table, const Problem& listed, double batch_ratio, Origin origin) {
    // The built-in entries serve every chip that has as many multiprocessors as the one that they were tuned
    // on.
    const bool any_chip =
        origin == Origin::Exported || (origin == Origin::BuiltinTable && chip.starts_with("NVIDIA") &&
                                       target.units == find_target(target.name).units);
    std::vector<const TableEntry*> found = table.find(any_chip ? "" : chip, target.name, listed, batch_ratio);
    if (found.empty() && !target.extends.empty())
      found = table.find(chip, target.extends, listed, batch_ratio);
    for (const TableEntry* entry : found) {
      Result<Tiling> tiling = read_tiling(entry->tiling);
      if (!tiling) {
        note_skipped(problem, tiling.rejection());
        continue;
      }
      // A bias gradient is cheapest in the same kernel.
      if (problem.bias && !listed.bias && problem.direction == Direction::BackwardWeights)
        entries.emplace_back(Candidate{*tiling, 0, origin}).tiling.formulation.bias = true;
      entries.push_back({std::move(*tiling), 0, origin});
    }
  };
  if (!options.search.tiling.empty()) return entries;
  if (options.table) consult(*options.table, problem, Table::kAnyBatch, Origin::UserTable);
  if (options.exported_tilings)
    consult(*options.exported_tilings, problem, Table::kAnyBatch, Origin::Exported);
  if (!options.builtin_table) return entries;
  consult(Table::builtin(), problem, kBuiltinBatchRatio, Origin::BuiltinTable);
  if (!problem.bias) return entries;
  // A bias hardly changes which tiling is best.
  Problem bare = problem;
  bare.bias.reset();
  consult(Table::builtin(), bare, kBuiltinBatchRatio, Origin::BuiltinTable);
  return entries;
}

Choice select_among(const std::vector<Candidate>& entries, const Problem& problem, const Target& target,
                    const SearchOptions& options) {
  for (const Candidate& entry : entries) {
    try {
      Result<Choice> choice = plan_entry(problem, target, options, entry.tiling);
      if (choice) {
        choice->candidate.origin = entry.origin;
        return std::move(*choice);
      }
      note_skipped(problem, choice.rejection());
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::Input) throw;
      note_skipped(problem, {error.what()});
    }
  }
  return choose(problem, target, options);
}

// Compiles choices one after another, and remembers the best so far.
class Attempts {
 public:
  explicit Attempts(const KernelCache& cache) : cache_(cache) {}

  void compile(Choice choice) {
    const std::string tiling = to_string(choice.candidate.tiling);
    Program program = lower(*std::exchange(choice.sequence, nullptr));
    ++count_;
    try {
      CompiledProgram compiled = compile_program(cache_, program);
      const int spilled = compiled.spilled_bytes;
      if (spilled > 0) notes_.push_back(format("--tiling={} spills {} bytes", tiling, spilled));
      if (compiled_ && 2 * spilled >= compiled_->spilled_bytes) return;
      best_ = std::move(choice);
      program_ = std::move(program);
      compiled_ = std::move(compiled);
    } catch (const Error& error) {
      notes_.push_back(format("--tiling={} does not compile: {}", tiling, error.what()));
      if (!first_error_) first_error_ = std::current_exception();
    }
  }

  // Whether a candidate of this predicted time could improve on what there is.
  bool wants(double predicted_us) const {
    if (count_ >= kMaxCompilations) return false;
    if (!compiled_) return true;
    // A table's entry was measured with its spills.
    return compiled_->spilled_bytes > 0 && best_.candidate.origin == Origin::Model && !best_.expects_spills &&
           predicted_us <= kSpillPenalty * best_.candidate.predicted_us;
  }

  FittedProgram finish(const std::string& bucket, const ProgramKey& key,
                       const Requirements& requirements) && {
    for (const std::string& note : notes_) log_note("{}", note);
    if (!compiled_) std::rethrow_exception(first_error_);
    compiled_->host = host_program(program_, requirements);
    const auto stored = std::make_shared<const StoredProgram>(
        StoredProgram{std::move(*compiled_), key.signature(best_.candidate.tiling.formulation).digest,
                      best_.candidate, best_.structural_zeros, best_.expects_spills, std::move(notes_)});
    // A compilation that failed might succeed another time.
    if (!first_error_) cache_.programs().store(bucket, stored);
    return {stored, stored->compiled.host.tape.cells};
  }

 private:
  const KernelCache& cache_;
  int count_ = 0;
  Choice best_;
  Program program_;
  std::optional<CompiledProgram> compiled_;
  std::vector<std::string> notes_;
  std::exception_ptr first_error_;
};

// `tiling` follows the candidate at hand, for the report of a failure.
FittedProgram find_or_make(const KernelCache& cache, const Problem& problem, const ProgramKey& key,
                           const BuildOptions& options, std::string& tiling) {
  const Backend& backend = cache.backend();
  const Target& target = backend.target();
  const std::vector<Candidate> entries = table_entries(problem, target, backend.chip(), options);
  const std::string offered = join(entries, " ", [](const Candidate& entry) {
    return format("{}:{}", describe(entry.origin), to_string(entry.tiling));
  });
  const std::string bucket = digest({key.digest(), encode(target), encode(options.search), offered});
  if (std::optional<FittedProgram> found = cache.programs().find(bucket, key)) return std::move(*found);

  const SizeTrace trace;
  Choice selected = select_among(entries, problem, target, options.search);
  const Candidate first = selected.candidate;
  tiling = to_string(first.tiling);
  Attempts attempts(cache);
  attempts.compile(std::move(selected));
  if (first.origin != Origin::Forced && attempts.wants(0)) {
    for (const Candidate& next : rank_in_layer_layout(problem, target, options.search, Effort::Quick).best) {
      if (!attempts.wants(next.predicted_us)) break;
      if (next.tiling == first.tiling) continue;
      tiling = to_string(next.tiling);
      if (Result<Choice> choice = plan_candidate(problem, target, options.search, next.tiling))
        attempts.compile(std::move(*choice));
    }
    tiling = to_string(first.tiling);
  }
  return std::move(attempts).finish(bucket, key, trace.requirements());
}

// Runs `compile` for what the exported kernels lack. Where there is no compiler, the error says why one was
// needed.
template <class Compile>
auto compile_beside(const Exported* kernels, Compile compile) {
  if (kernels == nullptr) return compile();
  log_note("{}", kernels->describe_miss());
  try {
    return compile();
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::Device) throw;
    fail_device("{}; {}", kernels->describe_miss(), error.what());
  }
}

Built build_with(const KernelCache& cache, const Problem& problem, const BuildOptions& options,
                 std::string& tiling) {
  const Target& target = cache.backend().target();
  const ProgramKey key(problem, size_rule(target, options.search.exact_sizes));
  Exported::Answer answer;
  if (options.kernels) answer = options.kernels->find(cache, key, options.search);
  if (options.kernels && !answer.program && options.search.exact_sizes)
    answer.program =
        options.kernels->find(cache, ProgramKey(problem, size_rule(target, false)), options.search).program;
  FittedProgram program =
      answer.program ? std::move(*answer.program) : compile_beside(options.kernels.get(), [&] {
        return find_or_make(cache, problem, key, options, tiling);
      });
  const StoredProgram& stored = *program.stored;
  Executable executable(cache.backend(), stored.compiled, program.cells);
  Choice choice{with_layouts(problem, stored.candidate.tiling.formulation), stored.candidate,
                executable.workspace_bytes(), stored.structural_zeros, stored.expects_spills};
  return {std::move(choice), std::move(executable), std::move(program), !answer.has_rivals};
}

}  // namespace

Choice select_plan(const Problem& problem, const Target& target, std::string_view chip,
                   const BuildOptions& options) {
  return select_among(table_entries(problem, target, chip, options), problem, target, options.search);
}

Built build(const KernelCache& cache, const Problem& problem, const BuildOptions& options) {
  std::string tiling = options.search.tiling;
  std::optional<Built> built;
  with_reproducer(problem, cache.backend().target(), tiling,
                  [&] { built.emplace(build_with(cache, problem, options, tiling)); });
  if (log_enabled()) log_line("plan " + replay_line(problem, built->choice.candidate.tiling));
  return std::move(*built);
}

Program lower_reorder(const ReorderProblem& problem, const Target& target) {
  return lower(*choose_reorder(problem.sizes, problem.from, problem.to, problem.alignment, target));
}

Executable build_reorder(const KernelCache& cache, const ReorderProblem& problem, const Exported* kernels) {
  if (auto found = kernels != nullptr ? kernels->find(cache, problem) : std::nullopt)
    return std::move(*found);
  return compile_beside(kernels,
                        [&] { return Executable(cache, lower_reorder(problem, cache.backend().target())); });
}

std::string explain_plan(const Problem& problem, const Target& target, const SearchOptions& options,
                         const Choice& choice, const Executable* executable) {
  std::string text = explain(problem, target, options, choice.candidate.tiling);
  if (!text.ends_with('\n')) text += '\n';
  text += format("tiling chosen by {}\n", describe(choice.candidate.origin));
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

std::string replay_line(const Problem& problem, const Tiling& tiling) {
  return replay_line(problem, to_string(tiling));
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
