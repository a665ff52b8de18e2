// How the machine words its faults, and those that only show when a block can go no further.
#include "backend/sim/machine.h"
#include "ir/printer.h"
#include "support/error.h"

namespace convjit::sim {

void Machine::report(const Fault& fault) const {
  std::string text = format("sim: {}\n  in kernel {}, block {}", fault.message, kernel_.name, first_block_);
  if (kernel_.cluster > 1)
    text += format(" and its cluster, with {} threads counted for each", block_threads_);
  if (statement_ != nullptr) text += format(", thread {}, {}", thread_, locate(kernel_, *statement_));
  if (fault.earlier) text += "\n  after " + describe(*fault.earlier);
  fail(Error::Kind::Internal, text);
}

std::string Machine::describe(Mark mark) const {
  const int agent = mark.agent;
  const std::string where = locate(kernel_, *code_.effects[mark.effect].statement);
  if (agent < padded_threads_) return format("thread {}, {}", agent, where);
  if (agent < previous_kernel_agent()) return format("warp group {}, {}", agent - padded_threads_, where);
  if (agent < copy_agent(padded_threads_)) return format("thread {}, {}", agent - copy_agent(0), where);
  return format("{}, {}", agent_names_[agent - copy_agent(padded_threads_)], where);
}

std::string Machine::describe_wait(const Warp& warp) const {
  switch (warp.state) {
    case Warp::State::AtSignal: {
      const Signal& signal = blocks_[warp.rank].signals.at(warp.awaited);
      return format("phase {} of the signal at {}, which lacks {} of {} arrivals and {} bytes", signal.phases,
                    warp.awaited, signal.arrivals_due, signal.count, signal.bytes_due);
    }
    case Warp::State::AtBarrier: {
      const Barrier& barrier = blocks_[warp.rank].barriers[warp.awaited];
      return format("barrier {}, which has {} of {} threads", warp.awaited,
                    barrier.arrived.size() * code_.lanes, barrier.threads);
    }
    case Warp::State::AtClusterBarrier: return "the rest of its cluster";
    case Warp::State::AtSplitBarrier:
      return format("the split barrier, which has {} of {} warps", split_barrier_.arrived, warps_.size());
    case Warp::State::AtPair: return "the other warp of its pair";
    case Warp::State::AtRegisters:
      return format("registers, of which {} per thread are free", blocks_[warp.rank].free_registers);
    default: return "the rest of its warp group";
  }
}

void Machine::report_deadlock() {
  std::string waits;
  std::string previous;
  for (const Warp& warp : warps_) {
    if (warp.state == Warp::State::Ended) continue;
    const Stmt& statement = *code_.effects[warp.effect].statement;
    const std::string wait = format("for {}, {}", describe_wait(warp), locate(kernel_, statement));
    waits += format("\n  thread {} waits {}", warp.first_thread + std::countr_zero(warp.active),
                    wait == previous ? "likewise" : wait);
    previous = wait;
  }
  for (size_t i = 0; i < warps_.size(); ++i) {
    const auto group = std::span(warps_).subspan(i - i % kGroupWarps);
    const auto has_ended = [](const Warp& warp) { return warp.state == Warp::State::Ended; };
    if (warps_[i].state == Warp::State::AtGroup && std::ranges::any_of(group.first(kGroupWarps), has_ended)) {
      fault("divergent: part of a warp group has ended without an instruction that the rest executes{}",
            waits);
    }
  }
  fault("deadlock: no thread can go on{}", waits);
}

// The next block may be given this one's shared memory as soon as it has ended.
void Machine::check_nothing_in_flight() {
  const auto unfinished = [](const char* what, std::optional<Mark> mark) {
    throw Fault{format("in flight at exit: nothing has waited for {}", what), mark};
  };
  for (const Delivery& delivery : deliveries_)
    unfinished(delivery.warp == nullptr ? "a tile load" : "an arrival after copies", delivery.mark);
  for (const auto& [thread, stores] : tile_stores_) {
    if (stores.batches.finished < stores.batches.issued)
      unfinished("a tile store", make_mark(stores.agent, 1, stores.effect, false));
  }
  for (const Group& group : groups_) {
    for (const Group::Lent& lent : group.lent) {
      if (static_cast<int>(lent.multiply.time) > group.multiplies.finished)
        unfinished("a group multiply", lent.multiply);
    }
  }
  for (const Warp& warp : warps_) {
    if (warp.split_phase != 0) unfinished("the split barrier", std::nullopt);
    for (int lane = 0; lane < code_.lanes; ++lane) {
      if (static_cast<int>(warp.copied[lane].time) > warp.settled[lane])
        unfinished("an asynchronous copy", warp.copied[lane]);
    }
  }
}

void Machine::check_visits_have_ended() {
  for (int rank = 0; rank < kernel_.cluster; rank++) {
    for (const auto& [thread, mark] : blocks_[rank].visits) {
      bool known = false;
      for (const Warp& warp : warps_) {
        for (const Warp::Knowledge& knowledge : warp.knowledge)
          known = known || (warp.rank == rank && Past{&knowledge.clock}.includes(mark));
      }
      if (!known)
        throw Fault{"early exit: a block may end before another one has arrived at its signal", mark};
    }
  }
}

}  // namespace convjit::sim
