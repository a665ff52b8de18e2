#include "plan/result/totals.h"

#include "tiling/number_types.h"

namespace convjit {
namespace {

// A sequential loop over k.
struct SumLoop {
  Counter counter;
  Expr most_turns;
  int level = 0;  // inside it
};

// Lists the k loops from the innermost. The loops that a split sum cuts run as one.
std::vector<SumLoop> sum_loops(const Frame& frame, const Schedule& schedule) {
  const Nest& nest = frame.nest;
  std::vector<SumLoop> loops;
  for (int i = nest.body_level - 1; i >= (schedule.cuts_steps ? nest.steps_level : nest.k_level); i--) {
    const NestLoop& loop = nest.loops[i];
    if (loop.role != Role::K || frame.loops[i].variable == 0) continue;
    const Expr turns = loop.rest ? ceil_div(frame.gemm.dims[loop.dim].extent, loop.step) : loop.count;
    loops.push_back({frame.loops[i], turns, i + 1});
  }
  if (schedule.cuts_steps)
    loops.push_back(
        {{schedule.step, schedule.first_step, schedule.end_step}, schedule.most_steps, nest.steps_level});
  return loops;
}

// The terms that one lane of an accumulator takes in a turn of the innermost loop.
int64_t terms_per_turn(const Frame& frame, int depth) {
  int64_t terms = frame.nest.count(Binding::Depth) / depth;
  for (const Mode& mode : frame.nest.layout(Binding::Unroll).modes)
    terms *= frame.gemm.dims[mode.dim].role == Role::K ? mode.size : 1;
  return terms;
}

Expr is_last_turn(const Counter& loop) { return equal(loop.variable + 1, loop.end); }

}  // namespace

Result<std::optional<Totals>> plan_totals(const Frame& frame, const Schedule& schedule, int depth) {
  const std::optional<SumLimits> limits = sum_limits(frame.gemm, frame.nest);
  if (!limits || !frame.multiplier().accumulates) return std::optional<Totals>();
  const bool integers = frame.gemm.epilogue.upper.defined();
  const std::vector<SumLoop> loops = sum_loops(frame, schedule);
  Expr inner = terms_per_turn(frame, depth);
  if (integers && evaluate(inner) > limits->block)
    return reject("a step adds at most {} products to an integer sum that may outgrow 32 bits",
                  limits->block);
  Expr all = inner;
  for (const SumLoop& loop : loops) all = all * loop.most_turns;
  if (!integers && (loops.empty() || evaluate(all <= limits->longest) != 0)) return std::optional<Totals>();

  Totals totals{.level = frame.nest.sum_level,
                .due = boolean(false),
                .keeps_remainder = integers || !frame.matrix(),
                .in_scratch = frame.target.is_cpu(),
                .may_spill = !has_narrow_sums(frame.gemm, frame.nest)};
  // The block ends in the innermost loop whose turns exceed it. If that stands outside the accumulators, as
  // where sums wait, the k loops between the two must end first.
  Expr inner_loops_end = boolean(true);
  for (const SumLoop& loop : loops) {
    if (evaluate(inner * loop.most_turns <= limits->block) != 0) {
      inner = inner * loop.most_turns;
      if (loop.level <= frame.nest.sum_level) inner_loops_end = inner_loops_end & is_last_turn(loop.counter);
      continue;
    }
    const Expr period = max(limits->block / inner, 1);
    totals.level = std::max(loop.level, totals.level);
    totals.due = equal(loop.counter.variable % period, period - 1);
    if (&loop != &loops.back() && period != 1) totals.due = totals.due | is_last_turn(loop.counter);
    totals.due = totals.due & inner_loops_end;
    break;
  }
  return std::optional(totals);
}

}  // namespace convjit
