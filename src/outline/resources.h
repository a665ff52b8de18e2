// Meets a Demand: who fills each buffer, the roles of the threads, their registers, and shared memory.
#pragma once

#include <variant>

#include "outline/registers.h"

namespace convjit {

constexpr int kSignalBytes = 8;  // the size of an mbarrier

// The threads that multiply fill the buffer's one slot, between two barriers.
struct OwnFill {};

// Producer warps fill the slots of a ring ahead of the consumers. This is warp specialisation.
struct RingFill {
  int ring = 0;
};

// A software pipeline, for chips without mbarriers. Every thread loads its share of a step into registers,
// multiplies the step before out of one slot, and then stores its share into the other. With three slots the
// multiply is two steps behind, and stands between the halves of a split barrier, so a warp that is early has
// work to do while the others store.
struct LaggedFill {};

struct Placement {
  std::variant<OwnFill, RingFill, LaggedFill> fill;
  int depth = 1;
  int64_t offset = 0;  // in shared memory
};

// Buffers that producers fill together, with a "full" and an "empty" mbarrier for each slot.
struct Ring {
  int level = 0;
  int depth = 1;
  bool once = false;  // It is filled a single time.
  bool for_epilogue = false;
  bool by_threads = false;  // One of its buffers is not copied by TMA.
  bool multicast = false;   // A slot is free only when all blocks of the cluster have released it.
  int producer = 0;         // which set of producer threads fills it
  int64_t signals = 0;      // the address of its mbarriers
  // If it is transformed, TMA signals a third mbarrier for each slot, at this address, and transformers
  // signal "full".
  std::optional<int64_t> landed;
};

struct Threads {
  int per_team = 1;
  int teams = 1;
  int producers = 0;
  int per_producer = 0;                // the threads of each set that fills rings
  int transformers = 0;                // the last of the producers
  int in_flight = kRegistersInFlight;  // the registers that a producer can fill with vectors to transpose
  std::optional<Trade> trade;
  int64_t turn_signals = 0;  // the address of one mbarrier for each team

  int consumers() const { return per_team * teams; }
  int total() const { return consumers() + producers; }
};

// The registers of a consumer thread.
struct Registers {
  int values = 0;
  int needed = 0;
  int available = 0;  // with a trade, whether or not it is worth making
  bool large_file = false;
};

struct Resources {
  std::vector<Placement> buffers;  // in the order of the Demand's
  std::vector<Ring> rings;
  Threads threads;
  Registers registers;
  int64_t staging_offset = 0;
  SumsMemory sums;
  SumsMemory bias_sums;
  int open_depth = 1;  // the slots that there is room for, where the tiling leaves their number open
  int64_t shared_bytes = 0;

  bool lags() const { return !buffers.empty() && std::holds_alternative<LaggedFill>(buffers[0].fill); }
};

Result<Resources> allocate(const Outline& outline, const Tiling& tiling, const Nest& nest,
                           const Target& target);

// How many blocks can be resident if the buffers of each take that many bytes.
int64_t blocks_in_shared(int64_t buffer_bytes, const Target& target);

}  // namespace convjit
