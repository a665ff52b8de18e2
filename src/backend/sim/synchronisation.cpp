// Barriers, signals (mbarrier), fences and the pool of registers.
#include "backend/sim/machine.h"
#include "support/arithmetic.h"

namespace convjit::sim {
namespace {

constexpr int kSignalBytes = 8;
constexpr int64_t kSignalLimit = (1 << 20) - 1;  // of its counts of arrivals and of bytes

}  // namespace

void Machine::publish(Warp& warp, Lanes lanes, Clock& to) {
  for (const Warp::Knowledge& knowledge : warp.knowledge) {
    if ((knowledge.lanes & lanes) != 0) to.join(knowledge.clock);
  }
  for (; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    to.learn(warp.first_thread + lane, warp.time);
    if (warp.landed[lane] != 0) to.learn(copy_agent(warp.first_thread + lane), warp.landed[lane]);
  }
  ++warp.time;
}

template <class Change>
void Machine::update_knowledge(Warp& warp, Lanes lanes, Change change) {
  for (size_t i = 0, count = warp.knowledge.size(); i < count; ++i) {
    const Lanes others = warp.knowledge[i].lanes & ~lanes;
    if (others == warp.knowledge[i].lanes) continue;
    if (others != 0) warp.knowledge.push_back({others, warp.knowledge[i].clock});
    warp.knowledge[i].lanes &= lanes;
    change(warp.knowledge[i]);
  }
}

void Machine::acquire(Warp& warp, Lanes lanes, const Clock& from) {
  update_knowledge(warp, lanes, [&](Warp::Knowledge& knowledge) { knowledge.clock.join(from); });
}

void Machine::learn(Warp& warp, Lanes lanes, int agent, int time) {
  update_knowledge(warp, lanes, [&](Warp::Knowledge& knowledge) { knowledge.clock.learn(agent, time); });
}

void Machine::require_whole_warp(const Warp& warp) const {
  if (std::popcount(warp.active) != code_.lanes) {
    fault("divergent: only {} of {} lanes execute an instruction of the whole warp",
          std::popcount(warp.active), code_.lanes);
  }
}

std::span<Warp> Machine::gather_group(Warp& warp) {
  require_whole_warp(warp);
  const size_t first = static_cast<size_t>(&warp - warps_.data()) / kGroupWarps * kGroupWarps;
  if (first + kGroupWarps > warps_.size()) fault("divergent: the block ends inside this warp group");
  const auto group = std::span(warps_).subspan(first, kGroupWarps);
  warp.state = Warp::State::AtGroup;
  int arrived = 0;
  for (const Warp& other : group) {
    if (other.state != Warp::State::AtGroup) continue;
    if (other.effect != warp.effect) {
      throw Fault{"divergent: the warps of a group execute different instructions of the whole group",
                  thread_mark(other, 0)};
    }
    ++arrived;
  }
  if (arrived < kGroupWarps) return {};
  for (Warp& member : group) member.state = Warp::State::Ready;
  return group;
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::Barrier& barrier) {
  // A warp counts in full, even where the block ends inside it.
  if (warp.active != warp.all) require_whole_warp(warp);
  if (warp.split_phase != 0) fault("barrier: it stands between the halves of a split one");
  const int64_t number = same_index(warp, effect.operands[0]);
  if (number < 0 || number >= std::ssize(block_of(warp).barriers))
    fault("out of range: there is no barrier {}", number);
  if (barrier.threads % code_.lanes != 0 && barrier.threads != kernel_.threads) {
    fault("barrier: {} threads are not whole warps", barrier.threads);
  }
  Barrier& state = block_of(warp).barriers[number];
  if (!state.arrived.empty() && state.threads != barrier.threads) {
    fault("barrier: number {} is used for {} and for {} threads at once", number, state.threads,
          barrier.threads);
  }
  state.threads = barrier.threads;
  warp.state = Warp::State::AtBarrier;
  warp.awaited = number;
  meet(warp, state, ceil_div(barrier.threads, code_.lanes));
}

void Machine::meet(Warp& warp, Barrier& barrier, int64_t warps) {
  barrier.arrived.push_back(&warp);
  publish(warp, warp.all, barrier.gathered);
  signalled_ = true;
  if (std::ssize(barrier.arrived) < warps) return;
  for (Warp* member : barrier.arrived) {
    member->knowledge.resize(1);
    member->knowledge[0].lanes = member->all;
    member->knowledge[0].clock.join(barrier.gathered);
    member->state = Warp::State::Ready;
  }
  barrier.arrived.clear();
  barrier.gathered.clear();
}

void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::ClusterBarrier& /*barrier*/) {
  require_whole_warp(warp);
  warp.state = Warp::State::AtClusterBarrier;
  meet(warp, cluster_barrier_, ceil_div(kernel_.threads, code_.lanes) * kernel_.cluster);
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::ClusterArrive& /*arrival*/) {
  for_each_lane(warp, warp.active, [&](int lane) {
    const int64_t address = index(warp, effect.operands[0], lane);
    const int64_t given = index(warp, effect.operands[1], lane);
    if (given < 0 || given >= kernel_.cluster) fault("out of range: no block has the rank {}", given);
    const auto rank = static_cast<int>(given);
    if (rank != warp.rank) blocks_[rank].visits[thread_] = thread_mark(warp, lane);
    publish(warp, Lanes{1} << lane, signal_at(warp, lane, rank, address).gathered);
    count_arrivals(rank, address, 1);
  });
  signalled_ = true;
}

void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::WarpBarrier& /*barrier*/) {
  if (warp.active != warp.all) require_whole_warp(warp);
  Clock all;
  publish(warp, warp.all, all);
  warp.knowledge.resize(1);
  warp.knowledge[0] = {warp.all, std::move(all)};
}

void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::SplitBarrier& half) {
  if (warp.active != warp.all) require_whole_warp(warp);
  if (half.wait != (warp.split_phase != 0)) fault("barrier: a warp must arrive and wait in turn");
  SplitBarrier& state = split_barrier_;
  if (half.wait && state.phases < warp.split_phase) {
    warp.state = Warp::State::AtSplitBarrier;
    --warp.next;
    return;
  }
  if (half.wait) {
    acquire(warp, warp.all, state.released);
    warp.split_phase = 0;
    return;
  }
  publish(warp, warp.all, state.gathered);
  warp.split_phase = state.phases + 1;
  signalled_ = true;
  if (++state.arrived < warps_.size()) return;
  state = {.phases = state.phases + 1, .released = std::move(state.gathered)};
  for (Warp& member : warps_) {
    if (member.state == Warp::State::AtSplitBarrier) member.state = Warp::State::Ready;
  }
}

void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::ProxyFence& /*fence*/) {
  update_knowledge(warp, warp.active, [&](Warp::Knowledge& knowledge) {
    Clock before;
    publish(warp, knowledge.lanes, before);
    knowledge.clock.fence(before);
  });
}

void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::WaitForPrevious& /*wait*/) {
  learn(warp, warp.active, previous_kernel_agent(), 1);
  waited_ = true;
}

void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::AllowNext& /*allow*/) {
  for_each_lane(warp, warp.active, [&](int lane) {
    if (kernel_.starts_early && !kernel_.independent &&
        past_of(warp, lane).clock->known(previous_kernel_agent()) == 0)
      fault("early start: the next kernel is allowed to start before the wait for the previous one");
  });
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::SignalInit& /*init*/) {
  for_each_lane(warp, warp.active, [&](int lane) {
    const int64_t address = shared_address(warp, effect.operands[0], lane, kSignalBytes);
    const int64_t count = index(warp, effect.operands[1], lane);
    if (count < 1 || count > kSignalLimit)
      fault("signal: a count of {} is outside 1 to {}", count, kSignalLimit);
    for (const Delivery& delivery : deliveries_) {
      if (delivery.rank == warp.rank && delivery.signal == address)
        throw Fault{"in flight: a signal is initialised while a copy will report to it", delivery.mark};
    }
    const Mark mark = thread_mark(warp, lane);
    block_of(warp).shared.write(address, kSignalBytes, mark, past_of(warp, lane));
    block_of(warp).signals[address] = {
        .agent = new_agent(format("a tile load for the signal at {}", address)),
        .initialised = mark,
        .count = count,
        .arrivals_due = count};
  });
}

Machine::Signal& Machine::signal_at(const Warp& warp, int lane, int rank, int64_t address) {
  Block& block = blocks_[rank];
  const auto found = block.signals.find(address);
  if (found == block.signals.end()) fault("unwritten: no signal has been initialised at {}", address);
  Signal& signal = found->second;
  if (!past_of(warp, lane).includes(signal.initialised)) {
    throw Fault{
        format("race: the signal at {} is used with no synchronisation after its initialisation", address),
        signal.initialised};
  }
  if (!block.shared.holds(address, kSignalBytes, signal.initialised))
    fault("signal: data has overwritten the one at {}", address);
  return signal;
}

void Machine::count_arrivals(int rank, int64_t address, int arrivals) {
  Signal& signal = blocks_[rank].signals.at(address);
  if (arrivals > signal.arrivals_due) {
    fault("signal: the one at {} gets more than its {} arrivals in phase {}", address, signal.count,
          signal.phases);
  }
  signal.arrivals_due -= arrivals;
  if (signal.arrivals_due != 0 || signal.bytes_due != 0) return;
  for (const Delivery& delivery : deliveries_) {
    if (delivery.rank == rank && delivery.signal == address && delivery.bytes != 0) {
      throw Fault{format("in flight: a phase of the signal at {} ends before a tile load whose {} bytes were "
                         "not announced",
                         address, delivery.bytes),
                  delivery.mark};
    }
  }
  signal.arrivals_due = signal.count;
  signal.gathered.learn(signal.agent, ++signal.phases);
  signal.released = signal.gathered;
  for (Warp& warp : warps_) {
    if (warp.state == Warp::State::AtSignal && warp.rank == rank && warp.awaited == address)
      warp.state = Warp::State::Ready;
  }
}

void Machine::arrive(Warp& warp, const Effect& effect) {
  // Neighbouring lanes that arrive in one phase of one signal publish together.
  for (Lanes rest = warp.active; rest != 0;) {
    const int64_t address = index(warp, effect.operands[0], std::countr_zero(rest));
    Lanes together = 0;
    Signal* signal = nullptr;
    for_each_lane(warp, rest, [&](int lane) {
      if (index(warp, effect.operands[0], lane) != address) return;
      signal = &signal_at(warp, lane, warp.rank, address);
      if (together != 0 && std::popcount(together) >= signal->arrivals_due) return;
      together |= Lanes{1} << lane;
      const int64_t bytes = effect.operands.size() > 1 ? index(warp, effect.operands[1], lane) : 0;
      signal->bytes_due += bytes;
      if (bytes < 0 || signal->bytes_due > kSignalLimit)
        fault("signal: it cannot count {} more bytes", bytes);
    });
    publish(warp, together, signal->gathered);
    count_arrivals(warp.rank, address, std::popcount(together));
    rest &= ~together;
  }
  signalled_ = true;
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::SignalArrive& /*arrival*/) {
  arrive(warp, effect);
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::SignalArriveExpect& /*arrival*/) {
  arrive(warp, effect);
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::SignalWait& /*wait*/) {
  while (const Lanes rest = warp.active & ~warp.passed) {
    const int first = std::countr_zero(rest);
    const int64_t address = index(warp, effect.operands[0], first);
    const int64_t parity = index(warp, effect.operands[1], first);
    if (parity != 0 && parity != 1) fault("signal: a parity of {} is neither 0 nor 1", parity);
    Lanes together = 0;
    for_each_lane(warp, rest, [&](int lane) {
      if (index(warp, effect.operands[0], lane) == address && index(warp, effect.operands[1], lane) == parity)
        together |= Lanes{1} << lane;
    });
    const Signal* signal = nullptr;
    for (const Warp::Knowledge& knowledge : warp.knowledge) {
      // Of lanes that know the same, at most one has initialised the signal itself.
      const Lanes alike = knowledge.lanes & together;
      if (alike == 0) continue;
      for_each_lane(warp, (alike & -alike) | std::bit_floor(alike),
                    [&](int lane) { signal = &signal_at(warp, lane, warp.rank, address); });
    }
    if (signal->phases % 2 == parity) {
      warp.state = Warp::State::AtSignal;
      warp.awaited = address;
      --warp.next;
      return;
    }
    acquire(warp, together, signal->released);
    warp.passed |= together;
  }
  warp.passed = 0;
}

void Machine::execute(Warp& warp, const Effect& effect, const instruction::SignalAfterCopies& /*arrival*/) {
  const size_t earlier = deliveries_.size();
  for_each_lane(warp, warp.active, [&](int lane) {
    const int64_t address = index(warp, effect.operands[0], lane);
    signal_at(warp, lane, warp.rank, address);
    if (deliveries_.size() == earlier || deliveries_.back().signal != address) {
      deliveries_.push_back(
          {.rank = warp.rank, .signal = address, .mark = thread_mark(warp, lane), .warp = &warp});
    }
    deliveries_.back().lanes |= Lanes{1} << lane;
  });
  ++warp.time;
}

bool Machine::deliver_awaited() {
  std::vector<size_t> awaited;
  for (size_t i = 0; i < deliveries_.size(); ++i) {
    const auto awaits = [&](const Warp& warp) {
      return warp.state == Warp::State::AtSignal && warp.rank == deliveries_[i].rank &&
             warp.awaited == deliveries_[i].signal;
    };
    if (std::ranges::any_of(warps_, awaits)) awaited.push_back(i);
  }
  if (awaited.empty()) return false;
  const auto chosen = deliveries_.begin() + static_cast<ptrdiff_t>(awaited[pick(awaited.size())]);
  const Delivery delivery = *chosen;
  deliveries_.erase(chosen);
  Signal& signal = blocks_[delivery.rank].signals.at(delivery.signal);
  signal.bytes_due -= delivery.bytes;
  if (delivery.warp != nullptr) {
    // This arrival orders the copies alone, and none of the thread's other accesses.
    const int time = delivery.mark.time;
    statement_ = code_.effects[delivery.mark.effect].statement;
    for_each_lane(*delivery.warp, delivery.lanes, [&](int lane) {
      signal.gathered.learn(copy_agent(delivery.warp->first_thread + lane), time);
      delivery.warp->settled[lane] = std::max(delivery.warp->settled[lane], time);
    });
  }
  count_arrivals(delivery.rank, delivery.signal, std::popcount(delivery.lanes));
  return true;
}

void Machine::execute(Warp& warp, const Effect& /*effect*/, const instruction::SetRegisters& request) {
  const std::span<Warp> members = gather_group(warp);
  if (members.empty()) return;
  Group& group = group_of(warp);
  if (request.increase ? request.count < group.registers : request.count > group.registers) {
    fault("registers: {} cannot be {} to {}", group.registers, request.increase ? "raised" : "lowered",
          request.count);
  }
  group.wanted_registers = request.count;
  for (Warp& member : members) member.state = Warp::State::AtRegisters;
  int& free_registers = block_of(warp).free_registers;
  const auto grant = [&](Group& asking) {
    const int more = asking.wanted_registers - asking.registers;
    if (asking.wanted_registers == 0 || more > free_registers) return;
    free_registers -= more;
    asking.registers += more;
    asking.wanted_registers = 0;
    for (Warp& member : warps_) {
      if (&group_of(member) == &asking) member.state = Warp::State::Ready;
    }
  };
  grant(group);
  const size_t groups = groups_.size() / kernel_.cluster;
  std::ranges::for_each(std::span(groups_).subspan(warp.rank * groups, groups), grant);
}

}  // namespace convjit::sim
