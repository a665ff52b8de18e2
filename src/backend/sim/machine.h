// One launch in progress: the warps of the running cluster, and all that they share.
//
// Clusters, which are mostly single blocks, run one after another. Within one, a random ready warp runs until
// it must wait or has signalled. Asynchronous work ends only when no warp can go on without it. The
// instructions are in synchronisation.cpp, transfers.cpp and multiplies.cpp.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <deque>
#include <span>

#include "backend/sim/bytecode.h"
#include "backend/sim/fault.h"
#include "backend/sim/global_memory.h"
#include "backend/sim/shared_memory.h"
#include "backend/sim/tile_map.h"
#include "target/target.h"

namespace convjit::sim {

using Lanes = uint32_t;  // a set of a warp's lanes
constexpr int kWarpLanes = 32;
constexpr int kGroupWarps = 4;

// Asynchronous operations that are committed in groups and end in order, counted from 1.
struct Batches {
  int issued = 0;
  int finished = 0;
  std::deque<int> committed;

  void commit() { committed.push_back(issued); }
  void wait(int pending) {
    for (; std::ssize(committed) > pending; committed.pop_front()) finished = committed.front();
  }
};

struct Warp {
  enum class State : uint8_t {
    Ready,
    AtSignal,
    AtBarrier,
    AtClusterBarrier,
    AtSplitBarrier,
    AtPair,
    AtGroup,
    AtRegisters,
    Ended
  };
  // Lanes that have synchronised with the same things.
  struct Knowledge {
    Lanes lanes = 0;
    Clock clock;
  };
  struct Branch {
    Lanes outer = 0;
    Lanes otherwise = 0;
  };

  int rank = 0;          // of its block
  int first_thread = 0;  // counted over the cluster
  Lanes all = 0;
  std::byte* registers = nullptr;

  State state = State::Ready;
  int next = 0;    // step
  int effect = 0;  // the latest
  Lanes active = 0;
  std::vector<Branch> branches;
  Lanes passed = 0;     // lanes whose signal has come, while others still wait
  int64_t awaited = 0;  // the signal's address, or the barrier's number
  // Between the halves of a split barrier: the number of its phase, from 1.
  int split_phase = 0;

  int time = 1;
  std::vector<Knowledge> knowledge;
  // Of each lane's asynchronous copies: the latest, how far the lane has waited, and how far
  // anyone has.
  std::array<Mark, kWarpLanes> copied{};
  std::array<int, kWarpLanes> landed{};
  std::array<int, kWarpLanes> settled{};

  std::byte* at(Slot slot, int lane) const { return registers + slot.offset + ptrdiff_t{slot.stride} * lane; }
  template <class T>
  T get(Slot slot, int lane) const {
    T value;
    std::memcpy(&value, at(slot, lane), sizeof(T));
    return value;
  }
};

class Machine {
 public:
  // Faults are thrown as internal errors.
  static void launch(const Kernel& kernel, const Bytecode& code, const Target& target,
                     std::span<void* const> arguments, uint64_t seed);

 private:
  struct Signal {
    int agent = 0;  // of its tile loads, whose time is the number of their phase
    Mark initialised;
    int64_t count = 0;
    int64_t arrivals_due = 0;
    int64_t bytes_due = 0;
    int phases = 0;  // that have ended
    Clock gathered;
    Clock released;  // by the last of them
  };

  // The end of a tile load, or the arrivals that follow asynchronous copies.
  struct Delivery {
    int rank = 0;
    int64_t signal = 0;
    Mark mark;
    int64_t bytes = 0;
    Warp* warp = nullptr;
    Lanes lanes = 0;
  };

  struct Barrier {
    int threads = 0;
    std::vector<Warp*> arrived;
    Clock gathered;
  };

  struct SplitBarrier {
    size_t arrived = 0;  // warps
    int phases = 0;      // that have ended
    Clock gathered;
    Clock released;  // by the last of them
  };

  struct Group {
    // An accumulator, or a left operand in registers.
    struct Lent {
      Mark multiply;         // the latest
      bool touched = false;  // since the last fence
    };
    int registers = 0;  // of each thread
    int wanted_registers = 0;
    bool fenced = false;
    Batches multiplies;
    std::vector<Lent> lent;
  };

  struct Block {
    SharedMemory shared;
    std::array<Barrier, 16> barriers;
    std::unordered_map<int64_t, Signal> signals;
    int free_registers = 0;                // per thread of one group
    std::unordered_map<int, Mark> visits;  // the latest arrival of each thread of another block
  };

  struct TileStores {
    int agent = 0;
    int effect = 0;  // of the latest
    Batches batches;
  };

  Machine(const Kernel& kernel, const Bytecode& code, const Target& target, std::span<void* const> arguments,
          uint64_t seed);

  // machine.cpp
  void run_grid();
  void start_cluster(int64_t first_block);
  void run_cluster();
  void run_warp(Warp& warp);
  void perform(Warp& warp, const Step& step);
  Lanes lanes_where(Warp& warp, Slot condition);
  Lanes lanes_in_loop(Warp& warp, const Effect& loop);
  void advance_loop(Warp& warp, const Effect& loop);
  void assign(Warp& warp, const Effect& effect);
  int64_t index(const Warp& warp, Slot slot, int lane) const;
  bool condition(const Warp& warp, Slot slot, int lane) const;
  int64_t same_index(Warp& warp, Slot slot);
  size_t pick(size_t count);

  template <class Visit>
  void for_each_lane(const Warp& warp, Lanes lanes, Visit visit) {
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      thread_ = warp.first_thread + lane;
      visit(lane);
    }
  }

  // reports.cpp
  [[noreturn]] void report(const Fault& fault) const;
  [[noreturn]] void report_deadlock();
  void check_nothing_in_flight();
  void check_visits_have_ended();
  std::string describe(Mark mark) const;
  std::string describe_wait(const Warp& warp) const;

  // Agents: the threads, the groups' multiplies, the previous kernel, the threads' copies, and then those
  // that appear as the block runs.
  int group_agent(const Warp& warp) const {
    return padded_threads_ + warp.first_thread / (kGroupWarps * kWarpLanes);
  }
  int previous_kernel_agent() const { return padded_threads_ + static_cast<int>(groups_.size()); }
  int copy_agent(int thread) const { return previous_kernel_agent() + 1 + thread; }
  int new_agent(std::string name);
  Mark thread_mark(const Warp& warp, int lane) const {
    return make_mark(warp.first_thread + lane, warp.time, warp.effect, true);
  }
  Past past_of(const Warp& warp, int lane) const;

  // synchronisation.cpp
  void publish(Warp& warp, Lanes lanes, Clock& to);
  template <class Change>
  void update_knowledge(Warp& warp, Lanes lanes, Change change);
  void acquire(Warp& warp, Lanes lanes, const Clock& from);
  void learn(Warp& warp, Lanes lanes, int agent, int time);
  void require_whole_warp(const Warp& warp) const;
  // Returns the group's warps to the last of them to come, and holds the others.
  std::span<Warp> gather_group(Warp& warp);
  Group& group_of(const Warp& warp) { return groups_[warp.first_thread / (kGroupWarps * kWarpLanes)]; }
  Block& block_of(const Warp& warp) { return blocks_[warp.rank]; }
  Signal& signal_at(const Warp& warp, int lane, int rank, int64_t address);
  void meet(Warp& warp, Barrier& barrier, int64_t warps);
  void arrive(Warp& warp, const Effect& effect);
  void count_arrivals(int rank, int64_t address, int arrivals);
  bool deliver_awaited();
  void execute(Warp& warp, const Effect& effect, const instruction::Barrier& barrier);
  void execute(Warp& warp, const Effect& effect, const instruction::WarpBarrier& barrier);
  void execute(Warp& warp, const Effect& effect, const instruction::SplitBarrier& half);
  void execute(Warp& warp, const Effect& effect, const instruction::ClusterBarrier& barrier);
  void execute(Warp& warp, const Effect& effect, const instruction::ClusterArrive& arrival);
  void execute(Warp& warp, const Effect& effect, const instruction::SignalInit& init);
  void execute(Warp& warp, const Effect& effect, const instruction::SignalArrive& arrival);
  void execute(Warp& warp, const Effect& effect, const instruction::SignalArriveExpect& arrival);
  void execute(Warp& warp, const Effect& effect, const instruction::SignalWait& wait);
  void execute(Warp& warp, const Effect& effect, const instruction::SignalAfterCopies& arrival);
  void execute(Warp& warp, const Effect& effect, const instruction::ProxyFence& fence);
  void execute(Warp& warp, const Effect& effect, const instruction::SetRegisters& request);
  void execute(Warp& warp, const Effect& effect, const instruction::WaitForPrevious& wait);
  void execute(Warp& warp, const Effect& effect, const instruction::AllowNext& allow);

  // transfers.cpp
  struct Extent {
    int first = 0;
    int end = 0;
  };
  Extent active_bytes(const Warp& warp, const Effect& effect, int lane, ValueType type) const;
  int alignment_of(int bytes) const { return target_.unaligned_vectors ? 1 : bytes; }
  int64_t shared_address(const Warp& warp, Slot slot, int lane, int alignment) const;
  void require_previous_kernel(const Warp& warp, int lane) const;
  std::vector<TileRow> tile_rows(const Warp& warp, const Effect& effect, int lane, const TileMap& map,
                                 size_t first) const;
  TileStores& tile_stores(int thread);
  void load(Warp& warp, const Effect& effect);
  void store(Warp& warp, const Effect& effect);
  void execute(Warp& warp, const Effect& effect, const instruction::ReadLane& read);
  void execute(Warp& warp, const Effect& effect, const instruction::AsyncCopy& copy);
  void execute(Warp& warp, const Effect& effect, const instruction::AsyncCopyWait& wait);
  void execute(Warp& warp, const Effect& effect, const instruction::TileLoad& load);
  void execute(Warp& warp, const Effect& effect, const instruction::TileStore& store);
  void execute(Warp& warp, const Effect& effect, const instruction::TileStoreCommit& commit);
  void execute(Warp& warp, const Effect& effect, const instruction::TileStoreWait& wait);
  void execute(Warp& warp, const Effect& effect, const instruction::LoadMatrices& load);
  void execute(Warp& warp, const Effect& effect, const instruction::StoreMatrices& store);

  // multiplies.cpp
  void touch(Warp& warp, const Effect& effect);
  void execute(Warp& warp, const Effect& effect, const instruction::Wgmma& multiply);
  void execute(Warp& warp, const Effect& effect, const instruction::WgmmaFence& fence);
  void execute(Warp& warp, const Effect& effect, const instruction::WgmmaCommit& commit);
  void execute(Warp& warp, const Effect& effect, const instruction::WgmmaWait& wait);
  void execute(Warp& warp, const Effect& effect, const instruction::MmaSync& multiply);
  void execute(Warp& warp, const Effect& effect, const instruction::DotProduct& dot);

  // sub_groups.cpp
  // Returns both warps to the second of them to come, and holds the first.
  std::span<Warp> gather_pair(Warp& warp);
  void move_block(Warp& warp, const Effect& effect, int pointer, int word_bytes, Slot vector, Use use);
  void move_rectangle(Warp& warp, const Effect& effect, const instruction::Rectangle& shape, Slot vector,
                      Use use);
  void execute(Warp& warp, const Effect& effect, const instruction::Dpas& multiply);
  void execute(Warp& warp, const Effect& effect, const instruction::BlockLoad& load);
  void execute(Warp& warp, const Effect& effect, const instruction::BlockStore& store);
  void execute(Warp& warp, const Effect& effect, const instruction::RectangleLoad& load);
  void execute(Warp& warp, const Effect& effect, const instruction::RectangleStore& store);
  void execute(Warp& warp, const Effect& effect, const instruction::RectanglePrefetch& prefetch);

  void execute(Warp& warp, const Effect& effect, const instruction::Prefetch& prefetch);

  // Hints change nothing that a kernel can see.
  void execute(Warp& /*warp*/, const Effect& /*effect*/, const instruction::TensorMapPrefetch& /*hint*/) {}

  const Kernel& kernel_;
  const Bytecode& code_;
  const Target& target_;
  const int64_t index_limit_;
  const int block_threads_;   // in whole warps, and in a cluster in whole groups
  const int padded_threads_;  // of the cluster
  uint64_t random_;
  GlobalMemory global_;
  std::vector<TileMap> maps_;
  std::vector<std::byte> registers_;

  int64_t first_block_ = -1;
  std::vector<Block> blocks_;  // by rank
  std::vector<Warp> warps_;
  std::vector<Group> groups_;
  Barrier cluster_barrier_;
  SplitBarrier split_barrier_;
  std::unordered_map<int, TileStores> tile_stores_;  // by thread
  std::vector<Delivery> deliveries_;
  std::vector<std::string> agent_names_;  // of those that appeared
  bool waited_ = false;                   // for the previous kernel, in any block so far
  bool signalled_ = false;                // the running warp may have let another go on

  // What is running, for reports.
  const Stmt* statement_ = nullptr;
  int thread_ = 0;
};

inline int64_t Machine::index(const Warp& warp, Slot slot, int lane) const {
  const auto value = warp.get<int64_t>(slot, lane);
  if (!fits(value, index_limit_)) {
    fault("overflow: an index of {} does not fit {} bits, or comes from an unspecified value", value,
          kernel_.index_bits);
  }
  return value;
}

inline bool Machine::condition(const Warp& warp, Slot slot, int lane) const {
  const auto value = warp.get<uint8_t>(slot, lane);
  if (value == kUnknown) {
    fault("overflow: a condition depends on an index that does not fit {} bits, or on an unspecified value",
          kernel_.index_bits);
  }
  return value == kTrue;
}

inline Past Machine::past_of(const Warp& warp, int lane) const {
  auto knowledge = warp.knowledge.begin();
  while ((knowledge->lanes >> lane & 1) == 0) ++knowledge;
  const int thread = warp.first_thread + lane;
  return {&knowledge->clock, thread, copy_agent(thread), warp.landed[lane]};
}

}  // namespace convjit::sim
