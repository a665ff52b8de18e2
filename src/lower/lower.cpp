#include "lower/lower.h"

#include <algorithm>

#include "lower/ring.h"
#include "lower/roles.h"

namespace convjit {
namespace {

// The number of a warp among the `count` that have its role.
Expr number_among(Context& context, std::string name, const Expr& warp, int count) {
  return count == 1 ? 0 : context.bounded(std::move(name), warp, {0, count - 1});
}

void set_up_signals(Context& context, const Kernel& kernel) {
  const Plan& plan = context.plan;
  const Threads& threads = plan.resources.threads;
  if (plan.resources.rings.empty() && threads.teams == 1) return;
  Builder& b = context.b;
  b.comment("Set up the signals");
  b.when(equal(kernel.thread, 0), [&] {
    for (const Buffer& buffer : plan.buffers) {
      if (const auto* copy = std::get_if<TmaCopy>(&buffer.copy))
        b.call(instruction::TensorMapPrefetch{context.tensor_map(*copy, Way::Load)});
    }
    for (const Ring& ring : plan.resources.rings) initialise_ring(context, ring);
    for (int team = 0; threads.teams > 1 && team < threads.teams; team++) {
      b.call(instruction::SignalInit{},
             {threads.turn_signals + int64_t{team} * kSignalBytes, threads.per_team / plan.target.lanes});
    }
    if (plan.target.tma) b.call(instruction::ProxyFence{});
  });
  kernel.cluster > 1 ? b.call(instruction::ClusterBarrier{})
                     : b.call(instruction::Barrier{kernel.threads}, {0});
}

void lower_producers(Context& context, const Expr& warp, const Expr& lane) {
  const Plan& plan = context.plan;
  const Threads& threads = plan.resources.threads;
  Builder& b = context.b;
  b.comment("Producers fill the rings");
  if (threads.trade) b.call(instruction::SetRegisters{.count = threads.trade->producer});
  const int lanes = plan.target.lanes;
  const Expr number =
      number_among(context, "producer_warp", warp - threads.consumers() / lanes, threads.producers / lanes);
  if (threads.per_producer > lanes) {
    const int warps = threads.per_producer / lanes;
    const int first = threads.producers / lanes - warps;
    if (std::ranges::count(plan.resources.rings, 1, &Ring::producer) > 0)
      b.when(equal(number, 0) & equal(lane, 0), [&] { produce(context, 1, {0, 1}); });
    b.when(first <= number, [&] {
      const Expr own = first == 0 ? number : number_among(context, "copier_warp", number - first, warps);
      produce(context, 0, {own * lanes + lane, threads.per_producer});
    });
    return;
  }
  for (int set = 0; std::ranges::count(plan.resources.rings, set, &Ring::producer) > 0; set++)
    b.when(equal(number, set) & equal(lane, 0), [&] { produce(context, set, {0, 1}); });
  if (threads.transformers == 0) return;
  const int warps = threads.transformers / lanes;
  const int first = threads.producers / lanes - warps;
  b.when(first <= number, [&] {
    b.comment("Transformers apply the formulas in shared memory");
    transform(context, {number_among(context, "transformer_warp", number - first, warps) * lanes + lane,
                        threads.transformers});
  });
}

Kernel lower_kernel(const Plan& plan, bool independent) {
  const Schedule& schedule = plan.schedule;
  const Threads& threads = plan.resources.threads;
  const int lanes = plan.target.lanes;
  Kernel kernel{.name = "convjit_" + plan.gemm.name,
                .blocks = schedule.fixed * schedule.walkers,
                .cluster = plan.tiling.cluster,
                .threads = threads.total(),
                .block = index_variable("block", {0, (int64_t{1} << 31) - 1}),
                .thread = threads.total() > 1 ? index_variable("thread", {0, threads.total() - 1}) : 0,
                .shared_bytes = plan.resources.shared_bytes,
                .index_bits = plan.index_bits,
                .blocks_per_unit = plan.tiling.occupancy,
                .starts_early = plan.target.dependent_launch,
                .steps_indices = plan.target.steps_indices,
                .large_registers = plan.resources.registers.large_file,
                .independent = independent && plan.target.dependent_launch};
  Context context(plan, kernel);
  Builder& b = context.b;
  set_up_signals(context, kernel);
  const Expr cluster = kernel.block / kernel.cluster;
  context.bind(schedule.rank, kernel.block % kernel.cluster);
  context.bind(schedule.walker, cluster / schedule.fixed);
  context.bind_digits(std::span(plan.loops).first(plan.nest.blocks_level),
                      schedule.walkers == kernel.cluster ? cluster : cluster % schedule.fixed);

  // Read from one lane, the warp's number is provably the same in all, and stays in uniform registers.
  Expr warp = kernel.thread / lanes;
  if (plan.multiplier().threads > 1 || threads.producers > 0 ||
      (plan.target.block_messages && plan.gemm.b && threads.total() > lanes)) {
    const Expr uniform = index_variable("warp", warp->range);
    b.call(instruction::ReadLane{}, {warp, 0}, uniform);
    warp = uniform;
  }
  if (kernel.starts_early) {
    // The next kernel may be another library's, and may count on all but this one having ended.
    if (!kernel.independent) b.call(instruction::WaitForPrevious{});
    b.call(instruction::AllowNext{});
  }
  const Expr lane = kernel.thread % lanes;
  const int consumer_warps = threads.consumers() / lanes;
  b.when(
      warp < consumer_warps,
      [&] {
        if (threads.producers == 0) return consume(context, warp, lane);
        b.comment("Consumers multiply and store");
        if (threads.trade)
          b.call(instruction::SetRegisters{.count = threads.trade->consumer, .increase = true});
        consume(context, number_among(context, "consumer_warp", warp, consumer_warps), lane);
      },
      [&] { lower_producers(context, warp, lane); });
  if (kernel.independent) b.when(equal(kernel.block, 0), [&] { b.call(instruction::WaitForPrevious{}); });
  kernel.body = b.take();
  return kernel;
}

}  // namespace

Program lower(const Sequence& sequence, const PassObserver& observer) {
  Program program{.workspace_bytes = sequence.workspace_bytes};
  for (size_t i = 0; i < sequence.plans.size(); i++) {
    const bool independent = i > 0 && i < sequence.independent;
    program.kernels.push_back(optimise(lower_kernel(sequence.plans[i], independent), observer));
  }
  return program;
}

}  // namespace convjit
