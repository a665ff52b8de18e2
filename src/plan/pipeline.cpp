#include "plan/pipeline.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace convjit {
namespace {

constexpr int kSlots = 2;
constexpr int kComfortableRegisters = 32;
constexpr int kMostRegisters = 128;
constexpr int64_t kSpareBytes = 2048;

// The multiply runs a step late, so it may depend on nothing that changes from step to step but the slot.
bool can_lag(const Plan& plan) {
  if (plan.buffers.size() != 2 || plan.tiling.hold[0] || plan.tiling.hold[1]) return false;
  const int level = plan.buffers[0].level;
  return plan.buffers[1].level == level && level > plan.nest.sum_level &&
         std::all_of(plan.loops.begin() + level, plan.loops.begin() + plan.nest.body_level,
                     [](const Counter& loop) { return as_constant(loop.begin) && as_constant(loop.end); });
}

}  // namespace

int pipeline_registers(const Plan& plan) {
  int64_t total = 0;
  for (const Buffer& buffer : plan.buffers) {
    const auto& copy = std::get<ThreadCopy>(buffer.copy);
    int64_t pieces = 1;
    for (const Counter& piece : copy.pieces) pieces *= evaluate(piece.end);
    for (const Message& message : copy.from.messages) {
      total +=
          ceil_div(pieces, plan.threads.consumers()) *
          (1 + ceil_div(int64_t{message.lanes} * bytes(copy.to.storage.type), plan.target.register_bytes));
    }
  }
  return static_cast<int>(std::min<int64_t>(total, kMostRegisters + 1));
}

std::optional<Rejection> plan_pipeline(Plan& plan) {
  if (plan.target.signals || plan.target.lanes == 1) return std::nullopt;
  bool asked = false;
  bool allowed = true;
  int64_t room =
      std::min(plan.target.shared_bytes, plan.target.shared_bytes_per_unit / plan.tiling.occupancy) -
      kSpareBytes;
  for (const Buffer& buffer : plan.buffers) {
    asked = asked || (buffer.depth > 1 && buffer.level != plan.nest.blocks_level);
    allowed = allowed && (buffer.depth == kSlots || buffer.depth == Stage::kDeepest);
    room -= kSlots * buffer.slot_bytes;
  }
  allowed = allowed && can_lag(plan) &&
            pipeline_registers(plan) <= (asked ? kMostRegisters : kComfortableRegisters);
  if (asked && !allowed) {
    return reject(
        "without producers, a pipeline has two slots of each operand, inside the same k loop, and a step "
        "must fit the registers");
  }
  if (!asked && (!allowed || room < 0 || plan.slices.count > 1 || plan.tiling.stage_result))
    return std::nullopt;
  plan.pipeline_level = plan.buffers[0].level;
  for (Buffer& buffer : plan.buffers) buffer.depth = kSlots;
  return std::nullopt;
}

}  // namespace convjit
