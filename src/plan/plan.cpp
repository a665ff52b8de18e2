// Calls the planner's parts in order.
#include "plan/plan.h"

#include "plan/buffer/operand.h"
#include "plan/guard.h"
#include "plan/multiply/multiply.h"
#include "plan/multiply/transform.h"
#include "plan/resources.h"
#include "plan/result/bias_sum.h"
#include "plan/result/output.h"
#include "plan/result/scratch_sums.h"
#include "plan/result/split_k.h"
#include "plan/result/totals.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

// These bound the size of generated code, and the planner's own time.
constexpr int64_t kMaxUnrolled = 4096;
constexpr int64_t kMaxLanes = 256;
constexpr int64_t kMaxUnrolledLanes = int64_t{1} << 18;
constexpr int kMaxTeams = 4;
constexpr int kMaxDepth = 32;

std::optional<Rejection> check_limits(const Plan& plan, int together) {
  const Nest& nest = plan.nest;
  const Tiling& tiling = plan.tiling;
  const int64_t products = nest.count(Binding::Unroll);
  const int64_t lanes = nest.count(Binding::Columns) * (together > 1 ? 1 : nest.count(Binding::Depth));
  if (products > kMaxUnrolled || lanes > kMaxLanes || products * lanes > kMaxUnrolledLanes) {
    return reject("at most {} products of {} lanes can be unrolled, and {} lanes in all", kMaxUnrolled,
                  kMaxLanes, kMaxUnrolledLanes);
  }
  if (tiling.teams > kMaxTeams ||
      nest.count(Binding::Threads) * together * tiling.teams > plan.target.max_threads) {
    return reject("a block has at most {} threads, in at most {} teams", plan.target.max_threads, kMaxTeams);
  }
  for (const std::optional<Stage>& stage : tiling.stage) {
    if (stage && stage->depth > kMaxDepth) return reject("a ring has at most {} slots", kMaxDepth);
  }
  if (tiling.teams > 1 && (!plan.target.signals || nest.sum_level != nest.walk_level)) {
    return reject("teams take turns at the tiles of a walk, with no loop between it and the sum");
  }
  return std::nullopt;
}

void make_loops(Plan& plan, int together) {
  const Nest& nest = plan.nest;
  int64_t members = nest.count(Binding::Threads);
  plan.threads.per_team =
      std::max(plan.threads.per_team, static_cast<int>(round_up(members * together, plan.target.lanes)));
  plan.threads.teams = plan.tiling.teams;
  const auto counter = [](const std::string& name, const Expr& end) {
    return end == 1
               ? Expr(0)
               : index_variable(name, {0, end->range.max == kUnbounded ? kUnbounded : end->range.max - 1});
  };
  plan.member = counter("member", plan.threads.per_team / together);
  plan.lane = counter("lane", together);
  for (const NestLoop& loop : nest.loops) {
    const Dim& dim = plan.gemm.dims[loop.dim];
    const Expr end = loop.rest ? ceil_div(dim.extent, loop.step) : loop.count;
    if (loop.binding == Binding::Threads) members /= loop.count;
    plan.loops.push_back({loop.binding == Binding::Threads ? plan.member / members % loop.count
                          : is_sequential(loop.binding)    ? counter(dim.name, end)
                                                           : 0,
                          0, end});
  }
}

// The way of the sums from the accumulators to C.
std::optional<Rejection> plan_results(Plan& plan, const MultiplyShape& shape, const Slots& slots,
                                      WorkspaceSlices& workspace, Planned& planned) {
  if (plan.nest.carries_sums()) {
    Result<Carry> carry = plan_carry(plan);
    if (!carry) return carry.rejection();
    plan.carry = std::move(*carry);
  }
  Result<std::optional<Totals>> totals = plan_totals(plan);
  if (!totals) return totals.rejection();
  plan.totals = std::move(*totals);
  Meeting meeting = plan_meeting(plan, slots, workspace);
  if (meeting.start) planned.start.push_back(std::move(*meeting.start));
  if (meeting.finish) planned.finish.push_back(std::move(*meeting.finish));
  if (meeting.slot) plan.partial_output = plan_partial_output(plan, shape, *meeting.slot);
  if (is_true(plan.schedule.partial)) return std::nullopt;
  Result<Output> output = plan_output(plan, shape);
  if (!output) return output.rejection();
  plan.output = std::move(*output);
  return std::nullopt;
}

// `loops` are the plan's before it skipped anything for A's sake, and `b` is where it finds B.
std::optional<Rejection> plan_rider(Plan& plan, std::span<const Counter> loops, const OperandSource& b,
                                    const Slots& slots, WorkspaceSlices& workspace, Planned& planned) {
  if (plan.tiling.teams > 1) return reject("teams cannot sum the bias gradient");
  const std::optional<Stage>& stage = plan.tiling.stage[static_cast<int>(Operand::B)];
  // The bias gradient is summed from values that have not been rounded.
  const bool shares_buffer = stage && !b.is_rounded();
  Plan map{.gemm = rider_gemm(plan),
           .tiling = rider_tiling(plan, b.is_rounded() ? *plan.gemm.b : b.view),
           .target = plan.target,
           .schedule = plan.schedule,
           .threads = {.per_team = plan.threads.per_team}};
  Result<Nest> nest = resolve(map.gemm, map.tiling);
  if (!nest) return nest.rejection();
  map.nest = std::move(*nest);
  const Result<MultiplyShape> shape = choose_multiply(map.gemm, map.nest, map.target);
  if (!shape) return shape.rejection();
  if (std::optional<Rejection> rejection = check_limits(map, 1)) return rejection;
  make_loops(map, 1);
  std::copy_n(loops.begin(), map.nest.body_level, map.loops.begin());

  const OperandSource source{shares_buffer ? b.view : guarded(map, *map.gemm.a, false, {}, Reach::Products),
                             map.position(shares_buffer ? stage->level : 0)};
  Result<Multiply> multiply = plan_multiply(map, *shape, {&source, 1});
  if (!multiply) return multiply.rejection();
  map.multiply = std::move(*multiply);
  map.slices = plan_slices(map);
  if (std::optional<Rejection> rejection = plan_results(map, *shape, slots, workspace, planned))
    return rejection;
  plan.rider = Rider{std::make_shared<Plan>(std::move(map)), rider_is_active(plan), rider_follows(plan)};
  return std::nullopt;
}

}  // namespace

std::vector<Expr> Plan::coordinates(int outer, int inner) const {
  std::vector<Expr> values(nest.rank, 0);
  for (int i = outer; i < inner; i++)
    values[nest.loops[i].dim] = values[nest.loops[i].dim] + loops[i].variable * nest.loops[i].step;
  return values;
}

Position Plan::position(int level) const {
  Position position{.base = coordinates(level, static_cast<int>(loops.size()))};
  for (const Dim& dim : gemm.dims) position.variables.push_back(dim.index);
  return position;
}

Result<Planned> make_plan(const Gemm& gemm, const Tiling& tiling, const Target& target, bool may_spread,
                          WorkspaceSlices& workspace) {
  Result<Nest> nest = resolve(gemm, tiling);
  if (!nest) return nest.rejection();
  const Result<MultiplyShape> shape = choose_multiply(gemm, *nest, target);
  if (!shape) return shape.rejection();
  Plan plan{.gemm = gemm,
            .tiling = tiling,
            .nest = std::move(*nest),
            .target = target,
            .may_spread = may_spread,
            .structural_zeros = gemm.structural_zeros};
  const int together = shape->matrix ? shape->matrix->threads : 1;
  if (std::optional<Rejection> rejection = check_limits(plan, together)) return *rejection;
  make_loops(plan, together);
  trim_loops(plan);
  const std::vector<Counter> whole_loops = plan.loops;
  if (!gemm.b_sums || rider_follows(plan)) skip_empty_taps(plan);

  std::vector<OperandSource> sources;
  for (const Operand operand : {Operand::A, Operand::B}) {
    if (!(operand == Operand::A ? gemm.a : gemm.b)) break;
    Result<OperandSource> source = plan_operand(plan, *shape, operand);
    if (!source) return source.rejection();
    sources.push_back(std::move(*source));
  }
  Result<Multiply> multiply = gemm.transforms.empty() ? plan_multiply(plan, *shape, sources)
                                                      : plan_transforms(plan, *shape, sources[0]);
  if (!multiply) return multiply.rejection();
  plan.multiply = std::move(*multiply);
  plan.structural_zeros = plan.structural_zeros || (gemm.b && meets_missing_taps(plan, sources[1]));
  if (plan.structural_zeros && !may_spread) return reject("it multiplies by structural zeros");
  if (!plan.structural_zeros) plan.gemm.epilogue.exact.reset();
  // Only a whole sum can be computed again, and no thread sees one that is added up atomically.
  if (plan.gemm.epilogue.exact && tiling.reduction == Reduction::Atomic)
    plan.tiling.reduction = Reduction::Pieces;
  plan.slices = plan_slices(plan);
  if (plan.slices.count > 1 && tiling.teams > 1) return reject("teams cannot slice k");

  Result<Scheduled> scheduled = plan_schedule(plan);
  if (!scheduled) return scheduled.rejection();
  plan.schedule = scheduled->schedule;
  Planned planned;
  std::optional<Rejection> rejection = plan_results(plan, *shape, scheduled->slots, workspace, planned);
  if (!rejection && gemm.b_sums)
    rejection = plan_rider(plan, whole_loops, sources[1], scheduled->slots, workspace, planned);
  if (!rejection) rejection = plan_resources(plan);
  if (rejection) return *rejection;
  planned.plan = std::move(plan);
  return planned;
}

}  // namespace convjit
