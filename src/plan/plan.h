// A plan: everything about one kernel, decided. Lowering only spells it out.
//
// It is the tiling's loop nest, plus what happens at each level of it. An operand reaches the multiply
// straight from memory, or through a Buffer that is refilled at some level. That one idea is a pipeline
// (depth above 1), a halo (refilled outside the tap loops), resident weights or a packed panel (refilled
// outside the pixel loops). Expressions are over the variables that the plan itself lists.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "gemm/gemm.h"
#include "plan/access/access.h"
#include "target/dot.h"
#include "target/instruction.h"
#include "target/target.h"
#include "target/tensor_map.h"
#include "tiling/nest.h"
#include "tiling/tiling.h"

namespace convjit {

// A variable that counts from `begin` to below `end`.
struct Counter {
  Expr variable;
  Expr begin;
  Expr end;
};

// A copy by the tile-copy engine.
struct TileCopy {
  struct Box {
    int64_t offset = 0;  // bytes into the buffer
    std::vector<Expr> coordinates;
  };
  Storage storage;
  TensorMap map;
  std::vector<Box> boxes;
  int64_t bytes = 0;
};

// A copy by threads, which deal out the values of `pieces` among themselves.
struct ThreadCopy {
  std::vector<Counter> pieces;  // the last changes fastest
  Access from;
  Access to;
  bool asynchronous = false;  // one message a piece, which does not pass through registers
  int batch = 1;              // pieces that a thread has in flight

  int64_t count() const;  // of pieces
};

using Copy = std::variant<TileCopy, ThreadCopy>;

struct Buffer {
  std::string name;
  int level = 0;
  int depth = 1;
  int64_t offset = 0;  // in shared memory
  int64_t slot_bytes = 0;
  Expr slot;  // the variable for the address of the slot in use
  Copy copy;
  std::string shape;          // for people
  bool for_epilogue = false;  // it is read after the sum, and not by the multiply
};

constexpr int kSignalBytes = 8;

// Buffers that producers fill together, with a "full" and an "empty" signal per slot.
struct Ring {
  int level = 0;
  int depth = 1;
  std::vector<int> buffers;
  bool once = false;  // filled a single time
  bool for_epilogue = false;
  int producer = 0;  // which set of producer threads fills it
  int64_t tile_bytes = 0;
  bool thread_stores = false;
  bool asynchronous_copies = false;
  int64_t signals = 0;  // their address
};

struct Multiply {
  // Adds the product of two of the reads' groups to an accumulator.
  struct Product {
    int sum = 0;
    std::array<int, 2> groups{};
    std::optional<int> excess;  // to which it also adds what a flipped left factor brings; see target/dot.h
  };

  // A vector on the way through a map's constant matrices: a group of the read, or a formula of earlier ones.
  struct Part {
    Expr variable;
    Expr formula;
    int group = 0;
  };

  std::optional<Instruction> instruction;  // otherwise vectors are multiplied, or added, lane by lane
  bool asynchronous = false;               // it reads shared memory itself, in the background
  int threads = 1;                         // that issue it together
  std::vector<Access> reads;               // no operand, one or two
  std::vector<std::optional<int>> hold;    // the level at which each is read, if not the innermost
  std::vector<Access> prefetches;          // of what later steps will read
  std::vector<Product> products;
  std::vector<Part> parts;    // in place of products
  std::vector<Expr> results;  // the part that each sum is
  ValueType sum_type;
  std::optional<Dot> dot;                // multiplies vectors that have more lanes than a sum
  std::array<Scalar, 2> factor_types{};  // of vectors
  std::vector<int> excess_of;  // by sum, if the dot product flips: the accumulator that is subtracted from it
  int excesses = 0;
  int depth = 1;            // neighbouring lanes of an accumulator that hold parts of one sum, until the end
  std::vector<Group> sums;  // the points of each accumulator
  Layout elements;          // the same points, of all accumulators one after another
  std::vector<Expr> sums_base;  // the part of them that depends on the lane
  bool accumulates = true;      // false if there is nothing to sum over

  int result_lanes() const { return sum_type.lanes / depth; }
};

// How threads that hold the same sums, over different k, combine them.
struct Slices {
  std::vector<int> lane_distances;  // of exchanges within a warp
  int count = 1;                    // that remain after those, and meet in shared memory
  Expr number = 0;                  // of this thread's
  Expr peer = 0;                    // the same for threads that hold the same sums
  int peers = 1;
  int sums_per_round = 1;
  Expr writes = boolean(true);  // this thread has a slice's whole sum
  Expr owns = boolean(true);    // this thread stores the result
  int64_t offset = 0;           // in shared memory
};

// Where sums wait in shared memory between the turns of k loops that stand outside other loops.
struct Carry {
  Expr first;    // this is the first of those turns
  Expr last;     // or the last
  Expr address;  // of the present accumulators, one after another, counted from `offset`
  int64_t bytes = 0;
  int64_t offset = 0;
};

// A second set of accumulators, to which a long sum is moved a block at a time: see plan/result/totals.h.
struct Totals {
  int level = 0;
  Expr due;                     // at the end of the present turn at that level
  bool keeps_remainder = true;  // the accumulator goes on from what its total could not hold
  bool in_scratch =
      false;  // they lie in a core's scratch memory, in the order of a Carry, and not in registers
  bool may_spill = true;  // they are used so seldom that they need not fit the registers
  int64_t offset = 0;
};

// Computes again, one at a time, those of a thread's sums that are NaN: see lower/repair.h.
struct Repair {
  Expr element;  // the variable that numbers the lanes of all pieces
  Expr stored;   // whether that element is part of the result
  ExactSum sum;  // of that element
};

// The way of finished sums to memory.
struct Output {
  struct Piece {  // some lanes of an accumulator
    int sum = 0;
    int first = 0;
    int lanes = 1;
  };
  struct Chunk {
    std::vector<int> pieces;  // one per group of `write`
    std::vector<Expr> origin;
  };

  Epilogue epilogue;
  std::vector<Piece> pieces;
  std::optional<Repair> repair;
  std::vector<Access> inputs;  // of the epilogue, with a group per piece
  std::vector<Chunk> chunks;
  Access write;
  bool atomic = false;
  // Each set of threads that multiply together has its own slots, which take a chunk at a time.
  std::optional<Buffer> staging;
  std::vector<Expr> origin;  // the variables for a chunk's
};

// Which tiles, and which of their k steps, a block works on.
struct Schedule {
  Expr fixed = 1;    // blocks that differ in the Blocks loops
  Expr walkers = 1;  // blocks that share their values, and walk the tiles
  Expr walker;       // the variable that numbers those
  Counter item;
  Expr stride = 1;  // of `item`
  Expr tile;        // of an item: the value of the Walk loops
  bool cuts_steps = false;
  Expr step;  // the variable that counts them
  Expr first_step;
  Expr end_step;
  Expr most_steps;                // of any item
  Expr partial = boolean(false);  // an item's sums go to the workspace
};

struct Threads {
  int per_team = 1;  // in whole warps
  int teams = 1;
  int producers = 0;
  int per_producer = 0;        // threads of each set that fills rings
  int consumer_registers = 0;  // after rebalancing, or 0 for none
  int producer_registers = 0;
  int64_t turn_signals = 0;  // the address of one signal per team

  int consumers() const { return per_team * teams; }
  int total() const { return consumers() + producers; }
};

struct Plan;

// A map that shares a plan's sequential loops, threads and buffers: see plan/result/bias_sum.h.
struct Rider {
  std::shared_ptr<Plan> plan;
  Expr active;           // in the present tile
  bool follows = false;  // it runs the k loops again afterwards, instead of joining in their body
};

struct Plan {
  Gemm gemm;
  Tiling tiling;
  Nest nest;
  Target target;
  bool may_spread = true;      // the caller allows structural zeros
  std::vector<Counter> loops;  // one per loop of the nest; those over threads are digits of `member`
  Expr member;                 // the variable that numbers a team's sets of threads that multiply together
  Expr lane;                   // the variable that numbers the threads of such a set

  Schedule schedule;
  Threads threads;
  std::vector<Buffer> buffers;
  std::vector<Ring> rings;  // a buffer in none is filled by the threads that read it
  // If set, the buffers at this level have 2 or 3 slots and no ring: threads fetch a step while they multiply
  // an earlier one.
  std::optional<int> pipeline_level;
  Multiply multiply;
  Slices slices;
  std::optional<Carry> carry;
  std::optional<Totals> totals;
  std::optional<Output> output;
  std::optional<Output> partial_output;
  std::optional<Rider> rider;

  int64_t shared_bytes = 0;
  int registers = 0;  // an estimate, per consumer thread
  bool large_registers = false;
  int index_bits = 64;
  bool structural_zeros = false;  // real data meets them, so that a NaN or Inf may spoil other sums

  // Each dimension's value from the loops in [outer, inner), among those that have a variable.
  std::vector<Expr> coordinates(int outer, int inner) const;
  // A thread's position, counted from the tile at `level`.
  Position position(int level) const;
};

struct Planned {
  Plan plan;
  std::vector<Gemm> start;   // the maps that zero what is added to atomically
  std::vector<Gemm> finish;  // the maps that add up partial sums
};

// Partial sums take their room from `workspace`. Without `may_spread`, structural zeros are rejected.
Result<Planned> make_plan(const Gemm& gemm, const Tiling& tiling, const Target& target, bool may_spread,
                          WorkspaceSlices& workspace);

std::string to_string(const Plan& plan);

}  // namespace convjit
