#include "plan/result/scratch_sums.h"

namespace convjit {

std::optional<ScratchSums> plan_scratch_sums(const Frame& frame, const Schedule& schedule) {
  const Nest& nest = frame.nest;
  if (!nest.sums_wait()) return std::nullopt;
  ScratchSums sums;
  const auto add_turns = [&](const Counter& loop) {
    sums.first = sums.first & equal(loop.variable, loop.begin);
    sums.last = sums.last & equal(loop.variable + 1, loop.end);
  };
  if (schedule.cuts_steps) add_turns({schedule.step, schedule.first_step, schedule.end_step});
  int64_t bytes = frame.multiplier().sums * frame.multiplier().sum_bytes();
  for (int level = nest.sum_level - 1; level >= (schedule.cuts_steps ? nest.steps_level : nest.k_level);
       level--) {
    if (nest.loops[level].role == Role::K) {
      add_turns(frame.loops[level]);
    } else {
      sums.address = sums.address + frame.loops[level].variable * bytes;
      bytes *= nest.loops[level].count;
    }
  }
  ensure(bytes == frame.outline.demand.sums.waiting,
         "the planner and the outline disagree about waiting sums");
  return sums;
}

}  // namespace convjit
