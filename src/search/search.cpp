#include "search/search.h"

#include "plan/plan.h"
#include "plan/result/nibbles.h"
#include "search/weights_layout.h"

namespace convjit {
namespace {

std::optional<Rejection> check_workspace(const WorkspaceSlices& workspace, const SearchOptions& options) {
  if (evaluate(workspace.bytes() <= std::min(options.workspace_limit, kUnbounded - 1)) != 0)
    return std::nullopt;
  return reject("it needs {} bytes of workspace, and the limit is {}", present(workspace.bytes()),
                options.workspace_limit);
}

// Whether the map only turns the caller's tensors into one slice of the workspace.
bool only_prepares(const Gemm& map) {
  int in_workspace = 0;
  map.visit_views(
      [&](const View& view) { in_workspace += view.storage.argument == argument::kWorkspace ? 1 : 0; });
  return in_workspace == 1 && map.c.storage.argument == argument::kWorkspace && !map.c.needs_decoding() &&
         map.epilogue.others.empty() && !map.epilogue.sums &&
         std::ranges::count(map.dims, Role::K, &Dim::role) == 0;
}

// Plans the kernels of one tiling, and gives each map a tiling of its own.
class Sequencer {
 public:
  Sequencer(const Target& target, const SearchOptions& options, WorkspaceSlices workspace)
      : target_(target), options_(options), workspace_(std::move(workspace)) {}

  enum class Bytes : uint8_t { Whole, Halved };  // of an fp4 result
  enum class Sums : uint8_t { MaySplit, Whole };

  std::optional<Rejection> add(const Gemm& gemm, const Tiling& tiling, Bytes bytes = Bytes::Whole) {
    WorkspaceSlices workspace = workspace_;
    const auto zeros = options_.structural_zeros ? StructuralZeros::Allowed : StructuralZeros::Refused;
    Result<Planned> planned = make_plan(gemm, tiling, target_, zeros, workspace);
    if (!planned) return planned.rejection();
    if (bytes == Bytes::Whole && planned->plan.output && stores_half_bytes(*planned->plan.output)) {
      const std::optional<Rejection> rejection = add(half_of_each_byte(gemm, 0), tiling, Bytes::Halved);
      return rejection ? rejection : add(half_of_each_byte(gemm, 1), tiling, Bytes::Halved);
    }
    if (std::optional<Rejection> rejection = check_workspace(workspace, options_)) return rejection;
    workspace_ = std::move(workspace);
    for (const Gemm& map : planned->start) add_map(map);
    std::optional<Gemm> totals;
    const std::optional<Output>& output = planned->plan.output;
    if (output && output->partial_sums) totals = output->partial_sums->finish;
    sequence_.plans.push_back(std::move(planned->plan));
    for (const Gemm& map : planned->finish) add_map(map, Sums::Whole);
    if (totals) add_map(*totals);
    return std::nullopt;
  }

  void add_map(const Gemm& map, Sums sums = Sums::MaySplit) {
    const Shape shape = make_shape(fuse_dense(map), target_);
    Rejection last;
    for (const Tiling& tiling : direct_tilings(shape, target_)) {
      if (tiling.reduction != Reduction::Whole && sums == Sums::Whole) continue;
      const std::optional<Rejection> rejection = add(shape.gemm, tiling);
      if (!rejection) return;
      last = *rejection;
    }
    fail_internal("{} has no plan: {}", map.name, last.reason);
  }

  // A map can start only when all blocks of the one before it have, so small ones go first.
  void add_first_maps(std::vector<Gemm> maps) {
    auto end = maps.begin();
    const auto is_rewritten = [&](const Gemm& map) { return map.c.storage.start == end->c.storage.start; };
    while (end != maps.end() && only_prepares(*end) && std::none_of(maps.begin(), end, is_rewritten)) ++end;
    std::ranges::stable_sort(maps.begin(), end, {},
                             [](const Gemm& map) { return typical(map.c.storage.span); });
    sequence_.independent = end - maps.begin();
    for (const Gemm& map : maps) add_map(map);
  }

  std::shared_ptr<const Sequence> finish() && {
    sequence_.workspace_bytes = workspace_.bytes();
    return std::make_shared<const Sequence>(std::move(sequence_));
  }

 private:
  const Target& target_;
  const SearchOptions& options_;
  WorkspaceSlices workspace_;
  Sequence sequence_;
};

Result<Choice> plan_tiling(const Problem& problem, const Target& target, const SearchOptions& options,
                           const Candidate& candidate) {
  const Tiling& tiling = candidate.tiling;
  if (tiling.reduction == Reduction::Atomic && problem.attributes.deterministic)
    return reject("atomic sums are not deterministic");
  const Result<Steps> steps = formulate(problem, tiling.formulation, size_rule(target, options.exact_sizes));
  if (!steps) return steps.rejection();
  if (std::optional<Rejection> rejection = check_workspace(steps->workspace, options)) return *rejection;
  Sequencer sequencer(target, options, steps->workspace);
  sequencer.add_first_maps(steps->before);
  if (const std::optional<Gemm>& main = steps->main) {
    if (std::optional<Rejection> rejection = sequencer.add(*main, tiling)) return *rejection;
  }
  for (const Gemm& map : steps->after) sequencer.add_map(map);
  Choice choice{.problem = with_layouts(problem, tiling.formulation),
                .candidate = candidate,
                .sequence = std::move(sequencer).finish()};
  choice.workspace_bytes = present(choice.sequence->workspace_bytes);
  for (const Plan& plan : choice.sequence->plans) {
    choice.structural_zeros = choice.structural_zeros || plan.gemm.structural_zeros;
    choice.expects_spills = choice.expects_spills || (plan.totals && plan.totals->may_spill);
  }
  return choice;
}

Choice force(const Problem& problem, const Target& target, const SearchOptions& options,
             const Tiling& tiling) {
  Result<Choice> forced = plan_candidate(problem, target, options, tiling);
  if (!forced)
    fail_input("the tiling '{}' does not fit this problem: {}", to_string(tiling), forced.rejection().reason);
  forced->candidate.origin = Origin::Forced;
  return std::move(*forced);
}

// `passed_over` hears of each better candidate that could not be planned.
Choice first_plan(const Problem& problem, const Target& target, const SearchOptions& options,
                  const Ranking& ranking,
                  const std::function<void(const Candidate&, const Rejection&)>& passed_over) {
  if (!options.tiling.empty()) return force(problem, target, options, parse_tiling(options.tiling));
  for (const Candidate& candidate : ranking.best) {
    Result<Choice> choice = plan_tiling(problem, target, options, candidate);
    if (choice) return std::move(*choice);
    passed_over(candidate, choice.rejection());
    if (problem.weights.winograd != 0 && &candidate == &ranking.best.back())
      fail_input("the weights are transformed for Winograd, but {}", choice.rejection().reason);
  }
  // Without copies, a formulation needs a workspace only for its reductions.
  const Result<Steps> least =
      formulate(problem, {.places = places_without_copies(problem)}, size_rule(target, options.exact_sizes));
  if (least && check_workspace(least->workspace, options)) {
    fail_input("the reductions of this problem need at least {} bytes of workspace, and the limit is {}",
               present(least->workspace.bytes()), options.workspace_limit);
  }
  fail_internal("no tiling could be planned");
}

}  // namespace

std::vector<Candidate> rank_candidates(const Problem& problem, const Target& target,
                                       const SearchOptions& options) {
  SearchOptions unforced = options;
  unforced.tiling.clear();
  std::vector<Candidate> candidates{choose(problem, target, unforced).candidate};
  for (Candidate& candidate : rank_in_layer_layout(problem, target, options, Effort::Thorough).best) {
    if (candidate.tiling != candidates[0].tiling) candidates.push_back(std::move(candidate));
  }
  return candidates;
}

Result<Choice> plan_candidate(const Problem& problem, const Target& target, const SearchOptions& options,
                              const Tiling& tiling) {
  Result<Choice> choice = plan_tiling(problem, target, options, {tiling});
  if (choice) choice->candidate.predicted_us = predict_us(problem, target, options, tiling);
  return choice;
}

Result<Choice> plan_entry(const Problem& problem, const Target& target, const SearchOptions& options,
                          const Tiling& tiling) {
  Result<Choice> choice = plan_candidate(problem, target, options, tiling);
  if (choice && problem.weights.any &&
      choice->problem.weights != with_layouts(problem, layer_layout(problem, target, options)).weights)
    return reject(
        "it gives the weights another layout than this layer has at its other sizes; tune it again");
  return choice;
}

Choice choose(const Problem& problem, const Target& target, const SearchOptions& options) {
  const Ranking ranking =
      options.tiling.empty() ? rank_in_layer_layout(problem, target, options, Effort::Quick) : Ranking{};
  return first_plan(problem, target, options, ranking, [](const Candidate&, const Rejection&) {});
}

std::shared_ptr<const Sequence> choose_reorder(const std::vector<int64_t>& sizes, const TensorFormat& from,
                                               const TensorFormat& to, int alignment, const Target& target) {
  const SearchOptions options;
  Sequencer sequencer(target, options, {});
  for (const Gemm& map : formulate_reorder(sizes, from, to, alignment)) sequencer.add_map(map);
  return std::move(sequencer).finish();
}

std::string explain(const Problem& problem, const Target& target, const SearchOptions& options,
                    const std::optional<Tiling>& taken) {
  constexpr size_t kShown = 8;
  const Ranking ranking = rank_in_layer_layout(problem, target, options, Effort::Quick);
  std::string text = format("{} tilings were proposed for {}.\n", ranking.proposed, target.name);
  for (const auto& [topic, count] : ranking.rejections)
    text += format("  {:6} rejected by {}\n", count, topic);
  text += "The fastest by the model:\n";
  for (size_t i = 0; i < std::min(kShown, ranking.best.size()); i++)
    text += format("  {:9.1f} us  {}\n", ranking.best[i].predicted_us, to_string(ranking.best[i].tiling));
  std::string passed_over;
  Choice choice = first_plan(
      problem, target, options, ranking, [&](const Candidate& candidate, const Rejection& rejection) {
        passed_over +=
            format("Not planned: {}\n  because {}\n", to_string(candidate.tiling), rejection.reason);
      });
  if (!taken || taken == choice.candidate.tiling) {
    text += passed_over;
  } else {
    choice = force(problem, target, options, *taken);
  }
  text += format("Chosen, for {:.1f} us and {} bytes of workspace: {}\n", choice.candidate.predicted_us,
                 choice.workspace_bytes, to_string(choice.candidate.tiling));
  for (const Plan& plan : choice.sequence->plans) text += "\n" + to_string(plan);
  return text;
}

}  // namespace convjit
