// Calls the planner's parts in order.
#include <set>

#include "plan/guard.h"
#include "plan/index_width.h"
#include "plan/plan.h"
#include "plan/result/bias_sum.h"
#include "target/transfers.h"

namespace convjit {
namespace {

// Adds to a multiply the way of its sums to C. The plan has no buffers or resources yet.
Result<Planned> plan_sums(Frame frame, const Schedule& schedule, Multiply multiply,
                          WorkspaceSlices& workspace) {
  ensure(std::ssize(multiply.sums) == frame.multiplier().sums,
         "the planner and the outline disagree about the accumulators");
  Result<std::optional<Totals>> totals = plan_totals(frame, schedule, multiply.depth);
  if (!totals) return totals.rejection();
  SplitK split = plan_split_k(frame, schedule.slots, workspace);
  std::optional<Output> partial;
  if (split.slot) partial = plan_partial_output(frame, multiply, *split.slot);
  std::optional<Output> output;
  if (!is_true(schedule.partial)) {
    Result<Output> whole = plan_output(frame, schedule, multiply, workspace);
    if (!whole) return whole.rejection();
    output = std::move(*whole);
  }
  BlockReduction reduction = plan_block_reduction(frame);
  std::optional<ScratchSums> scratch = plan_scratch_sums(frame, schedule);
  Planned planned{{std::move(frame), schedule, std::move(multiply), std::move(reduction), std::move(scratch),
                   std::move(*totals), std::move(output), std::move(partial)}};
  if (split.start) planned.start.push_back(std::move(*split.start));
  if (split.finish) planned.finish.push_back(std::move(*split.finish));
  return planned;
}

// `whole` is the multiplication's frame before it skipped anything for A's sake, and `b` is where it finds B.
Result<Planned> plan_bias_sum(const Frame& whole, const Schedule& schedule, const OperandSource& b,
                              WorkspaceSlices& workspace) {
  // The bias gradient is summed from values that have not been rounded.
  const bool shares_buffer = b.buffer && !b.is_rounded();
  Result<Frame> frame = bias_sum_frame(whole, b.is_rounded() ? *whole.gemm.b : b.view);
  if (!frame) return frame.rejection();
  const OperandSource source{
      shares_buffer ? b.view : guarded_operand(*frame, *frame->gemm.a, Reach::Products),
      frame->position(shares_buffer ? b.buffer->level : 0)};
  Result<Multiply> multiply = plan_multiply(*frame, {&source, 1});
  if (!multiply) return multiply.rejection();
  return plan_sums(std::move(*frame), schedule, std::move(*multiply), workspace);
}

// Keeps the epilogue's exact sum only if structural zeros may make it necessary.
Frame with_structural_zeros(Frame frame, bool present) {
  frame.gemm.structural_zeros = present;
  if (!present) frame.gemm.epilogue.exact.reset();
  // Only a whole sum can be computed again, and no thread sees one that is added up atomically.
  if (frame.gemm.epilogue.exact && frame.tiling.reduction == Reduction::Atomic)
    frame.tiling.reduction = Reduction::Pieces;
  return frame;
}

SumsMemory sums_memory(const Plan& plan) {
  SumsMemory bytes = plan.outline.demand.sums;
  if (plan.totals && plan.totals->in_scratch)
    bytes.totals = std::max(bytes.waiting, plan.multiplier().sums * plan.multiplier().sum_bytes());
  return bytes;
}

// The outline's demand, with what only planning can tell. `bias` may be null.
Demand refined_demand(const Plan& plan, const Plan* bias) {
  Demand demand = plan.outline.demand;
  demand.buffers.assign(plan.buffers.begin(), plan.buffers.end());
  if (plan.output) demand.staging_bytes = plan.output->staging_bytes();
  demand.sums = sums_memory(plan);
  if (const auto* dot = std::get_if<DotMultiply>(&plan.multiply.kind))
    demand.sum_registers += accumulator_registers(plan.multiplier(), dot->corrections, plan.target);
  if (plan.totals && !plan.totals->may_spill) demand.sum_registers *= 2;
  if (bias != nullptr) demand.bias_sums = sums_memory(*bias);
  if (bias != nullptr && !bias_sum_follows(plan)) demand.sum_registers += bias->outline.demand.sum_registers;
  for (const Multiply::Read& read : plan.multiply.reads) {
    if (!read.hold) continue;
    std::set<LaneSource> elements;
    for (const std::vector<LaneSource>& group : read.access.groups)
      elements.insert(group.begin(), group.end());
    demand.held_registers += registers_for(read.type, std::ssize(elements), plan.target);
  }
  for (int i = plan.buffers.empty() ? plan.nest.body_level : plan.buffers[0].level; i < plan.nest.body_level;
       i++)
    demand.even_steps =
        demand.even_steps && as_constant(plan.loops[i].begin) && as_constant(plan.loops[i].end);
  return demand;
}

// The largest of the workspace slices that planning has added.
Expr partial_bytes(const Plan& plan) {
  if (plan.partial_output) return plan.partial_output->stores[0].write.storage.span;
  return plan.output && plan.output->partial_sums ? plan.output->partial_sums->write.storage.span : 0;
}

int64_t tensor_maps(const Plan& plan) {
  int64_t count = 0;
  const auto add = [&](const Buffer& buffer) {
    if (const auto* copy = std::get_if<TmaCopy>(&buffer.copy)) count += 1 + std::ssize(copy->later_segments);
  };
  std::ranges::for_each(plan.buffers, add);
  for (size_t i = 0; plan.output && i < plan.output->stores.size(); i++) {
    if (const std::optional<Buffer>& staging = plan.output->stores[i].staging) add(*staging);
  }
  return count;
}

// Gives a plan its buffers and resources, and takes in its bias sum.
Result<Planned> complete(Planned planned, std::span<OperandSource> sources, std::optional<Planned> bias) {
  Plan& plan = planned.plan;
  for (OperandSource& source : sources) {
    if (source.buffer) plan.buffers.push_back(std::move(*source.buffer));
  }
  if (plan.output) std::ranges::copy(plan.output->residuals, std::back_inserter(plan.buffers));
  if (const int64_t maps = tensor_maps(plan); maps > tma_limits::kMaxMaps)
    return reject("it would take {} tensor maps", maps);
  plan.outline.demand = refined_demand(plan, bias ? &bias->plan : nullptr);
  Result<Resources> resources = allocate(plan.outline, plan.tiling, plan.nest, plan.target);
  if (!resources) return resources.rejection();
  plan.resources = std::move(*resources);
  for (size_t i = 0; i < plan.buffers.size(); i++) {
    auto* copy = std::get_if<ThreadCopy>(&plan.buffers[i].copy);
    if (copy != nullptr && copy->transposes_vectors &&
        std::holds_alternative<RingFill>(plan.resources.buffers[i].fill))
      copy->batch = batch_of(*copy, plan.resources.threads.in_flight, plan.target);
  }
  if (plan.output && plan.multiplier().is_asynchronous()) {
    const auto& registers = plan.resources.registers;
    plan.output->early_inputs = early_inputs(
        *plan.output, registers.available - wanted_registers(registers.values, plan.multiplier()),
        plan.target);
  }
  plan.index_bits = index_bits(plan, partial_bytes(plan));
  if (!bias) return planned;
  bias->plan.resources = {.threads = {.per_team = plan.outline.team_threads},
                          .sums = plan.resources.bias_sums};
  plan.bias_sum = {std::make_shared<const Plan>(std::move(bias->plan)), bias_sum_is_active(plan),
                   bias_sum_follows(plan)};
  std::ranges::move(bias->start, std::back_inserter(planned.start));
  std::ranges::move(bias->finish, std::back_inserter(planned.finish));
  return planned;
}

}  // namespace

Result<Planned> make_plan(const Gemm& gemm, const Tiling& tiling, const Target& target, StructuralZeros zeros,
                          WorkspaceSlices& workspace) {
  Result<Frame> made = make_frame(gemm, tiling, target);
  if (!made) return made.rejection();
  Frame frame = with_trimmed_loops(std::move(*made));
  // The bias gradient needs all of B, even where A is in the padding.
  std::optional<Frame> whole = gemm.b_sums ? std::optional(frame) : std::nullopt;
  if (!whole || bias_sum_follows(frame)) frame = without_empty_taps(std::move(frame));

  std::vector<OperandSource> sources;
  for (const Operand operand : {Operand::A, Operand::B}) {
    if (!(operand == Operand::A ? gemm.a : gemm.b)) break;
    Result<OperandSource> source = plan_operand(frame, operand, zeros);
    if (!source) return source.rejection();
    sources.push_back(std::move(*source));
  }
  Result<Multiply> multiply = plan_multiply(frame, sources);
  if (!multiply) return multiply.rejection();

  const bool meets_zeros = gemm.structural_zeros ||
                           std::ranges::any_of(sources, &OperandSource::unmasked_tail) ||
                           (gemm.b && meets_missing_taps(frame, *multiply, sources[1]));
  if (meets_zeros && zeros == StructuralZeros::Refused) return reject("it multiplies by structural zeros");
  frame = with_structural_zeros(std::move(frame), meets_zeros);

  const Result<Schedule> schedule = plan_schedule(frame);
  if (!schedule) return schedule.rejection();
  if (whole) whole->tiling = frame.tiling;
  Result<Planned> planned = plan_sums(std::move(frame), *schedule, std::move(*multiply), workspace);
  if (!planned) return planned;
  if (!whole) return complete(std::move(*planned), sources, std::nullopt);
  Result<Planned> bias = plan_bias_sum(*whole, *schedule, sources[1], workspace);
  if (!bias) return bias;
  return complete(std::move(*planned), sources, std::move(*bias));
}

}  // namespace convjit
