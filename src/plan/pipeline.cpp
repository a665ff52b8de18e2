#include "plan/pipeline.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "target/budget.h"

namespace convjit {
namespace {

// A third slot lengthens the start and the end of a tile, which only a long sum repays.
constexpr int64_t kStepsForThreeSlots = 8;
// The registers that a step may take if the tiling leaves the number of slots open, and if it asks for
// several.
constexpr int kComfortableRegisters = 32;
constexpr int kMostRegisters = 128;
// Of shared memory: the driver's part, and room for what is laid out after the slots.
constexpr int64_t kSpareBytes = 2 * kDriverSharedBytes;

// The multiply runs late, so it may depend on nothing that changes from step to step but the slot.
bool can_lag(const Plan& plan) {
  if (plan.buffers.size() != 2 || plan.tiling.hold[0] || plan.tiling.hold[1]) return false;
  const int level = plan.buffers[0].level;
  return plan.buffers[1].level == level && level > plan.nest.sum_level &&
         std::all_of(plan.loops.begin() + level, plan.loops.begin() + plan.nest.body_level,
                     [](const Counter& loop) { return as_constant(loop.begin) && as_constant(loop.end); });
}

int fitting_slots(const Plan& plan, int64_t step_bytes, int most) {
  if (plan.slices.count > 1 || plan.tiling.stage_result) return 1;
  const int64_t room = shared_budget(plan.target, plan.tiling.occupancy, 0) - kSpareBytes;
  // A loop over a size counts as long, so that the code does not depend on it.
  int64_t steps = 1;
  for (int level = plan.nest.sum_level; level < plan.buffers[0].level; level++) {
    const NestLoop& loop = plan.nest.loops[level];
    const bool fixed = !loop.rest || as_constant(plan.gemm.dims[loop.dim].extent);
    steps = std::min(steps * (fixed ? loop.count : kStepsForThreeSlots), kStepsForThreeSlots);
  }
  return static_cast<int>(std::min<int64_t>(room / step_bytes, steps < kStepsForThreeSlots ? 2 : most));
}

}  // namespace

int pipeline_registers(const Plan& plan) {
  int64_t total = 0;
  for (const Buffer& buffer : plan.buffers) {
    const auto& copy = std::get<ThreadCopy>(buffer.copy);
    for (const Message& message : copy.from.messages) {
      total +=
          ceil_div(copy.count(), plan.threads.consumers()) *
          (1 + ceil_div(int64_t{message.lanes} * bytes(copy.to.storage.type), plan.target.register_bytes));
    }
  }
  return static_cast<int>(std::min<int64_t>(total, kMostRegisters + 1));
}

std::optional<Rejection> plan_pipeline(Plan& plan) {
  if (plan.target.signals || plan.target.lanes == 1) return std::nullopt;
  int asked = 0;  // slots
  int64_t step_bytes = 0;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.depth > 1 && buffer.level != plan.nest.blocks_level) asked = buffer.depth;
    step_bytes += buffer.slot_bytes;
  }
  const int most = plan.target.split_barriers ? 3 : 2;
  const auto agrees = [&](const Buffer& buffer) {
    return buffer.depth == asked || buffer.depth == Stage::kDeepest;
  };
  const bool allowed = asked <= most && std::ranges::all_of(plan.buffers, agrees) && can_lag(plan) &&
                       pipeline_registers(plan) <= (asked != 0 ? kMostRegisters : kComfortableRegisters);
  if (asked != 0 && !allowed) {
    return reject(
        "without producers, a pipeline has {} slots of both operands alike, inside the same k loop, and a "
        "step must fit the registers",
        most == 2 ? "two" : "two or three");
  }
  if (!allowed) return std::nullopt;
  const int slots = asked != 0 ? asked : fitting_slots(plan, step_bytes, most);
  if (slots < 2) return std::nullopt;
  plan.pipeline_level = plan.buffers[0].level;
  for (Buffer& buffer : plan.buffers) buffer.depth = slots;
  return std::nullopt;
}

}  // namespace convjit
