#include "plan/result/scratch_sums.h"

namespace convjit {

Result<Carry> plan_carry(const Plan& plan) {
  if (plan.target.max_threads > 1)
    return reject("only a block of one thread can have other loops inside a k loop");
  const Nest& nest = plan.nest;
  const Schedule& schedule = plan.schedule;
  const ValueType sum = plan.multiply.sum_type;
  Carry carry{.first = boolean(true),
              .last = boolean(true),
              .address = 0,
              .bytes = std::ssize(plan.multiply.sums) * sum.lanes * bytes(sum.scalar)};
  const auto add_turns = [&](const Counter& loop) {
    carry.first = carry.first & equal(loop.variable, loop.begin);
    carry.last = carry.last & equal(loop.variable + 1, loop.end);
  };
  if (schedule.cuts_steps) add_turns({schedule.step, schedule.first_step, schedule.end_step});
  for (int level = nest.sum_level - 1; level >= (schedule.cuts_steps ? nest.steps_level : nest.k_level);
       level--) {
    const NestLoop& loop = nest.loops[level];
    const Dim& dim = plan.gemm.dims[loop.dim];
    if (loop.role == Role::K) {
      add_turns(plan.loops[level]);
      continue;
    }
    if (loop.rest && !as_constant(dim.extent))
      return reject("a buffer cannot hold all of {}, whose size varies", dim.name);
    if (loop.count > plan.target.shared_bytes / carry.bytes)
      return reject("the waiting sums exceed shared memory");
    carry.address = carry.address + plan.loops[level].variable * carry.bytes;
    carry.bytes *= loop.count;
  }
  return carry;
}

}  // namespace convjit
