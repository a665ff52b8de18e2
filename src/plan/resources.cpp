#include "plan/resources.h"

#include <algorithm>
#include <set>

#include "gemm/tensor.h"
#include "plan/defaults.h"
#include "plan/index_width.h"
#include "plan/pipeline.h"
#include "plan/result/totals.h"
#include "support/arithmetic.h"
#include "target/budget.h"
#include "target/matrix.h"
#include "target/transfers.h"

namespace convjit {
namespace {

constexpr int kMaxBarrierGroups = 8;
// Registers beyond the estimate, with which the compiler can start loads early.
constexpr int kComfort = 48;

std::optional<Rejection> form_rings(Plan& plan) {
  if (std::optional<Rejection> rejection = plan_pipeline(plan); rejection || plan.pipeline_level)
    return rejection;
  for (size_t i = 0; i < plan.buffers.size(); i++) {
    Buffer& buffer = plan.buffers[i];
    const bool once = buffer.level == plan.nest.blocks_level;
    const auto* tiles = std::get_if<TileCopy>(&buffer.copy);
    if (once || (buffer.depth == Stage::kDeepest && !plan.target.signals)) buffer.depth = 1;
    if (buffer.depth == 1 && tiles == nullptr) {
      if (plan.tiling.teams > 1 && !once) return reject("teams need producers to fill their buffers");
      continue;
    }
    if (!plan.target.signals) return reject("{} has no producer threads", plan.target.name);
    auto ring = std::find_if(plan.rings.begin(), plan.rings.end(), [&](const Ring& r) {
      return r.level == buffer.level && r.depth == buffer.depth && r.for_epilogue == buffer.for_epilogue;
    });
    if (ring == plan.rings.end())
      ring = plan.rings.insert(
          ring,
          {.level = buffer.level, .depth = buffer.depth, .once = once, .for_epilogue = buffer.for_epilogue});
    ring->buffers.push_back(static_cast<int>(i));
    if (tiles != nullptr) {
      ring->tile_bytes += tiles->bytes;
    } else {
      (std::get<ThreadCopy>(buffer.copy).asynchronous ? ring->asynchronous_copies : ring->thread_stores) =
          true;
    }
  }
  return std::nullopt;
}

int count_registers(const Plan& plan) {
  const Multiply& multiply = plan.multiply;
  const auto registers = [&](Scalar type, size_t lanes) {
    return static_cast<int>(ceil_div(static_cast<int64_t>(lanes) * bytes(type), plan.target.register_bytes));
  };
  const int per_sum = registers(multiply.sum_type.scalar, multiply.sum_type.lanes);
  int total =
      multiply.accumulates ? per_sum * (static_cast<int>(multiply.sums.size()) + multiply.excesses) : 0;
  if (plan.totals && !plan.totals->may_spill) total *= 2;
  if (plan.rider && !plan.rider->follows) {
    const Multiply& adding = plan.rider->plan->multiply;
    total += registers(adding.sum_type.scalar, adding.sum_type.lanes) * static_cast<int>(adding.sums.size());
  }
  if (plan.pipeline_level) total += pipeline_registers(plan);
  for (size_t r = 0; r < multiply.reads.size(); r++) {
    if (!multiply.hold[r]) continue;
    std::set<Place> places;
    for (const std::vector<Place>& group : multiply.reads[r].groups)
      places.insert(group.begin(), group.end());
    total += registers(multiply.instruction ? multiply.reads[r].storage.type : multiply.factor_types[r],
                       places.size());
  }
  // Addresses and counters, where they share a file with values; and operands in flight.
  constexpr int kScalars = 24;
  return total + (plan.target.lanes > 1 ? kScalars : 0) + (multiply.asynchronous ? 0 : 2 * per_sum);
}

bool copies_by_threads(const Plan& plan) {
  return std::ranges::any_of(plan.rings,
                             [](const Ring& ring) { return ring.thread_stores || ring.asynchronous_copies; });
}

void assign_producers(Plan& plan) {
  const bool by_threads = copies_by_threads(plan);
  // A tile copy takes one thread, so each ring gets a warp of its own and runs ahead freely.
  plan.threads.per_producer = by_threads ? kGroupThreads : plan.target.lanes;
  for (size_t i = 0; i < plan.rings.size(); i++)
    plan.rings[i].producer = by_threads ? 0 : static_cast<int>(i);
  plan.threads.producers =
      by_threads ? kGroupThreads : plan.target.lanes * static_cast<int>(plan.rings.size());
}

// Moves registers from producers to consumers that are short of them, and returns what a consumer then has.
// Only whole groups can trade, so the producers grow to one.
int trade_registers(Plan& plan) {
  Threads& threads = plan.threads;
  const int available = register_budget(plan.target, threads.total(), plan.tiling.occupancy);
  if (!plan.target.group_multiply || threads.producers == 0 || threads.consumers() % kGroupThreads != 0 ||
      available >= std::min(plan.registers + kComfort, kMostConsumerRegisters))
    return available;
  const int groups = threads.consumers() / kGroupThreads;
  const int each = register_budget(plan.target, threads.consumers() + kGroupThreads, plan.tiling.occupancy);
  const bool tight = groups > 2 || plan.registers > kMostConsumerRegisters - kRegisterGranule;
  const int producer = copies_by_threads(plan) ? kCopyingProducerRegisters
                       : tight                 ? kLeanProducerRegisters
                                               : kProducerRegisters;
  const int consumer = std::min(kMostConsumerRegisters, (each * (groups + 1) - producer) / groups /
                                                            kRegisterGranule * kRegisterGranule);
  if (consumer <= available || producer > each) return available;
  threads.producers = kGroupThreads;
  threads.producer_registers = producer;
  return threads.consumer_registers = consumer;
}

std::optional<Rejection> assign_threads(Plan& plan) {
  const Target& target = plan.target;
  const Threads& threads = plan.threads;
  assign_producers(plan);
  plan.registers = count_registers(plan);
  const int available = trade_registers(plan);
  const int at_start = register_budget(target, threads.total(), plan.tiling.occupancy);
  if (threads.total() > target.max_threads ||
      int64_t{threads.total()} * plan.tiling.occupancy >
          std::max(target.threads_per_unit, target.lanes == 1 ? plan.tiling.occupancy : 0)) {
    return reject("{} blocks of {} threads do not fit", plan.tiling.occupancy, threads.total());
  }
  if (plan.multiply.asynchronous && plan.multiply.sum_type.lanes + kRegistersBesideSum > at_start)
    return reject("one multiply does not fit the {} registers that a thread starts with", at_start);
  if (plan.registers > available)
    return reject("it needs about {} registers a thread, and has {}", plan.registers, available);
  plan.large_registers =
      target.small_registers != 0 && std::min(available, plan.registers + kComfort) > target.small_registers;
  return std::nullopt;
}

// The sets of threads that multiply together, in all teams.
int count_members(const Plan& plan) { return plan.threads.consumers() / plan.multiply.threads; }

// Gives everything in shared memory its offset, with `deepest` slots where the depth is open. Returns the
// total.
int64_t lay_out_shared(Plan& plan, int deepest) {
  int64_t top = 0;
  const auto take = [&](int64_t bytes, int64_t alignment) {
    const int64_t at = round_up(top, alignment);
    if (bytes > 0) top = at + bytes;
    return at;
  };
  const auto place = [&](Buffer& buffer, int slots) {
    buffer.offset =
        take(buffer.slot_bytes * slots, power_of_two_in(buffer.slot_bytes, swizzle_period(kBankRowBytes)));
  };
  for (Buffer& buffer : plan.buffers) place(buffer, buffer.depth == Stage::kDeepest ? deepest : buffer.depth);
  if (plan.output && plan.output->staging)
    place(*plan.output->staging, plan.output->staging->depth * count_members(plan));
  const auto place_sums = [&](Plan& owner) {
    if (owner.carry) owner.carry->offset = take(owner.carry->bytes, plan.target.vector_bytes);
    if (owner.totals && owner.totals->in_scratch)
      owner.totals->offset = take(totals_bytes(owner), plan.target.vector_bytes);
    Slices& slices = owner.slices;
    const ValueType sum = owner.multiply.sum_type;
    slices.offset = take(
        int64_t{slices.count - 1} * slices.peers * slices.sums_per_round * sum.lanes * bytes(sum.scalar), 16);
  };
  place_sums(plan);
  if (plan.rider) place_sums(*plan.rider->plan);
  for (Ring& ring : plan.rings)
    ring.signals = take(int64_t{2} * kSignalBytes * (ring.depth == Stage::kDeepest ? deepest : ring.depth),
                        kSignalBytes);
  if (plan.threads.teams > 1)
    plan.threads.turn_signals = take(int64_t{kSignalBytes} * plan.threads.teams, kSignalBytes);
  return top;
}

std::optional<Rejection> allocate_shared(Plan& plan) {
  const int64_t budget = shared_budget(plan.target, plan.tiling.occupancy);
  int deepest = kDeepestRing;
  while (deepest > 2 && lay_out_shared(plan, deepest) > budget) deepest--;
  plan.shared_bytes = lay_out_shared(plan, deepest);
  if (plan.shared_bytes > budget)
    return reject("it needs {} bytes of shared memory, and has {}", plan.shared_bytes, budget);
  for (Buffer& buffer : plan.buffers) buffer.depth = buffer.depth == Stage::kDeepest ? deepest : buffer.depth;
  for (Ring& ring : plan.rings) ring.depth = ring.depth == Stage::kDeepest ? deepest : ring.depth;
  if (plan.output && plan.output->staging && plan.multiply.threads > plan.target.lanes &&
      count_members(plan) > kMaxBarrierGroups)
    return reject("there are too few barriers");
  return std::nullopt;
}

}  // namespace

std::optional<Rejection> plan_resources(Plan& plan) {
  if (std::optional<Rejection> rejection = form_rings(plan)) return rejection;
  if (std::optional<Rejection> rejection = assign_threads(plan)) return rejection;
  if (std::optional<Rejection> rejection = allocate_shared(plan)) return rejection;
  plan.index_bits = index_bits(plan);
  return std::nullopt;
}

}  // namespace convjit
