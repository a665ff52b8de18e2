#include "backend/sim/machine.h"

#include <numeric>
#include <utility>

#include "support/arithmetic.h"
#include "support/error.h"

namespace convjit::sim {

void Machine::launch(const Kernel& kernel, const Bytecode& code, const Target& target,
                     std::span<void* const> arguments, uint64_t seed) {
  if (evaluate(kernel.blocks) == 0) return;
  try {
    Machine(kernel, code, target, arguments, seed).run_grid();
  } catch (const Fault& fault) {
    fail_internal("sim: {}\n  in kernel {}", fault.message, kernel.name);
  }
}

Machine::Machine(const Kernel& kernel, const Bytecode& code, const Target& target,
                 std::span<void* const> arguments, uint64_t seed)
    : kernel_(kernel),
      code_(code),
      target_(target),
      index_limit_(index_limit(kernel.index_bits)),
      block_threads_(
          static_cast<int>(round_up(kernel.threads, code.lanes * (kernel.cluster > 1 ? kGroupWarps : 1)))),
      padded_threads_(block_threads_ * kernel.cluster),
      random_(seed),
      global_(kernel, arguments),
      blocks_(kernel.cluster, {SharedMemory(kernel.shared_bytes, padded_threads_)}),
      warps_(padded_threads_ / code.lanes),
      groups_(ceil_div(std::ssize(warps_), kGroupWarps)) {
  for (const TensorMap& map : kernel.tensor_maps) maps_.emplace_back(map, global_.address(map.pointer));
  const size_t file_bytes = code.lasting_bytes + code.passing_bytes;
  registers_.resize(file_bytes * warps_.size());
  for (size_t i = 0; i < warps_.size(); ++i) {
    Warp& warp = warps_[i];
    warp.first_thread = static_cast<int>(i) * code.lanes;
    warp.rank = warp.first_thread / block_threads_;
    const int first = warp.first_thread % block_threads_;
    if (first < kernel.threads)
      warp.all = ~Lanes{0} >> (kWarpLanes - std::min(code.lanes, kernel.threads - first));
    warp.registers = registers_.data() + i * file_bytes + code.lasting_bytes;
    for (int lane = 0; lane < code.lanes; ++lane) {
      const int64_t thread = first + lane;
      std::memcpy(warp.at(code.thread, lane), &thread, sizeof(thread));
    }
    for (const Operation& operation : code.prologue) operation.compute(operation, warp.registers);
  }
}

// A linear congruential step, so that a seed gives the same schedule with every standard library.
size_t Machine::pick(size_t count) {
  random_ = random_ * 6364136223846793005U + 1442695040888963407U;
  return (random_ >> 32) % count;
}

void Machine::run_grid() {
  if (evaluate(kernel_.blocks) % kernel_.cluster != 0) fault("bad launch: the blocks are not whole clusters");
  const int64_t clusters = evaluate(kernel_.blocks) / kernel_.cluster;
  auto cluster = static_cast<int64_t>(pick(clusters));
  auto stride = static_cast<int64_t>(pick(clusters));
  while (std::gcd(stride, clusters) != 1) ++stride;
  try {
    for (int64_t i = 0; i < clusters; ++i, cluster = (cluster + stride) % clusters) {
      start_cluster(cluster * kernel_.cluster);
      run_cluster();
    }
    if (kernel_.independent && !waited_) fault("early end: no thread has waited for the previous kernel");
  } catch (const Fault& fault) {
    report(fault);
  }
}

void Machine::start_cluster(int64_t first_block) {
  first_block_ = first_block;
  for (Block& block : blocks_) {
    block = {std::move(block.shared)};
    block.shared.reset();
  }
  for (Warp& warp : warps_) {
    warp = {.rank = warp.rank,
            .first_thread = warp.first_thread,
            .all = warp.all,
            .registers = warp.registers,
            .state = warp.all == 0 ? Warp::State::Ended : Warp::State::Ready,
            .active = warp.all,
            .knowledge = {{.lanes = warp.all}}};
    const int64_t block = first_block + warp.rank;
    std::memcpy(warp.at(code_.block, 0), &block, sizeof(block));
  }
  // A thread starts with its share of the unit's registers, which are handed out in eights.
  const int share =
      target_.registers_per_unit /
      (static_cast<int>(round_up(kernel_.threads, code_.lanes)) * std::max(kernel_.blocks_per_unit, 1)) / 8 *
      8;
  for (Group& group : groups_) {
    group = {.registers = std::min(share, static_cast<int>(round_up(target_.registers, 8)))};
    group.lent.resize(code_.lent);
  }
  split_barrier_ = {};
  tile_stores_.clear();
  agent_names_.clear();
}

int Machine::new_agent(std::string name) {
  const int agent = copy_agent(padded_threads_) + static_cast<int>(agent_names_.size());
  if (agent >= Mark::kAgents)
    fault("limit: the block initialises more signals than the simulator can follow");
  agent_names_.push_back(std::move(name));
  return agent;
}

void Machine::run_cluster() {
  std::vector<Warp*> ready;
  while (true) {
    ready.clear();
    for (Warp& warp : warps_) {
      if (warp.state == Warp::State::Ready) ready.push_back(&warp);
    }
    if (!ready.empty()) {
      run_warp(*ready[pick(ready.size())]);
      continue;
    }
    statement_ = nullptr;
    if (std::ranges::all_of(warps_, [](const Warp& warp) { return warp.state == Warp::State::Ended; })) break;
    if (!deliver_awaited()) report_deadlock();
  }
  check_nothing_in_flight();
  check_visits_have_ended();
}

void Machine::run_warp(Warp& warp) {
  global_.start_block(first_block_ + warp.rank);
  const Step* const steps = code_.steps.data();
  const int count = static_cast<int>(code_.steps.size());
  while (warp.next < count) {
    const Step& step = steps[warp.next++];
    if (step.action == Action::Calculate) {
      step.operation.compute(step.operation, warp.registers);
      continue;
    }
    perform(warp, step);
    if (warp.state != Warp::State::Ready) return;
    if (std::exchange(signalled_, false) && pick(2) == 0) return;
  }
  warp.state = Warp::State::Ended;
}

void Machine::perform(Warp& warp, const Step& step) {
  const Effect& effect = code_.effects[step.effect];
  warp.effect = step.effect;
  statement_ = effect.statement;
  thread_ = warp.first_thread + (warp.active == 0 ? 0 : std::countr_zero(warp.active));
  switch (step.action) {
    case Action::Calculate: return;
    case Action::Assign: return assign(warp, effect);
    case Action::Load: return load(warp, effect);
    case Action::Store: return store(warp, effect);
    case Action::Touch: return touch(warp, effect);
    case Action::Call:
      return std::visit([&](const auto& instruction) { execute(warp, effect, instruction); },
                        std::get<Call>(effect.statement->node).instruction);
    case Action::If: {
      const Lanes taken = lanes_where(warp, effect.operands[0]);
      warp.branches.push_back({warp.active, warp.active & ~taken});
      warp.active = taken;
      break;
    }
    case Action::Else: warp.active = warp.branches.back().otherwise; break;
    case Action::Loop:
      warp.branches.push_back({warp.active});
      warp.active = lanes_in_loop(warp, effect);
      break;
    case Action::Continue:
      advance_loop(warp, effect);
      warp.active = lanes_in_loop(warp, effect);
      if (warp.active != 0) warp.next = step.target;
      return;
    case Action::End:
      warp.active = warp.branches.back().outer;
      warp.branches.pop_back();
      return;
  }
  if (warp.active == 0) warp.next = step.target;
}

Lanes Machine::lanes_where(Warp& warp, Slot slot) {
  if (slot.uniform()) return condition(warp, slot, 0) ? warp.active : 0;
  Lanes lanes = 0;
  for_each_lane(warp, warp.active, [&](int lane) { lanes |= Lanes{condition(warp, slot, lane)} << lane; });
  return lanes;
}

Lanes Machine::lanes_in_loop(Warp& warp, const Effect& loop) {
  const auto goes_on = [&](int lane) {
    if (index(warp, loop.result, lane) >= index(warp, loop.operands[0], lane)) return false;
    const int64_t step = index(warp, loop.operands[1], lane);
    if (step <= 0) fault("endless loop: the step is {}", step);
    return true;
  };
  if (loop.result.uniform() && loop.operands[0].uniform()) return goes_on(0) ? warp.active : 0;
  Lanes lanes = 0;
  for_each_lane(warp, warp.active, [&](int lane) { lanes |= Lanes{goes_on(lane)} << lane; });
  return lanes;
}

void Machine::advance_loop(Warp& warp, const Effect& loop) {
  for_each_lane(warp, loop.result.uniform() ? warp.active & -warp.active : warp.active, [&](int lane) {
    const int64_t counter = warp.get<int64_t>(loop.result, lane) + warp.get<int64_t>(loop.operands[1], lane);
    std::memcpy(warp.at(loop.result, lane), &counter, sizeof(counter));
  });
}

void Machine::assign(Warp& warp, const Effect& effect) {
  const Slot to = effect.result;
  const Slot from = effect.operands[0];
  if (warp.active == warp.all && from.stride == to.stride) {
    std::memmove(warp.at(to, 0), warp.at(from, 0), static_cast<size_t>(to.bytes) * code_.lanes);
  } else {
    for_each_lane(warp, warp.active,
                  [&](int lane) { std::memmove(warp.at(to, lane), warp.at(from, lane), to.bytes); });
  }
}

int64_t Machine::same_index(Warp& warp, Slot slot) {
  const int64_t value = index(warp, slot, std::countr_zero(warp.active));
  for_each_lane(warp, slot.uniform() ? 0 : warp.active, [&](int lane) {
    if (index(warp, slot, lane) != value)
      fault("divergent: an operand that must be uniform differs between lanes");
  });
  return value;
}

}  // namespace convjit::sim
