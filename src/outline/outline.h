// The outline of a tiling: the cheap part of planning, in integers alone. This folder is the only place that
// counts registers and shared memory, and that says which tilings and copies are legal.
//
//                          .-- estimate.h, from the tensors' traits --.
//   make_outline() -- Demand                                           >-- allocate() -- Resources
//                          '-- the planner, from exact addresses -----'
//
// Models price thousands of tilings along the upper way, and the planner takes the lower one for the tiling
// that is chosen. Only the sizes of buffers and held operands differ between the two.
#pragma once

#include <optional>
#include <vector>

#include "target/dot.h"
#include "tiling/nest.h"

namespace convjit {

// The instruction that the innermost loops of a tiling stand for, and the accumulators that it adds to.
struct Multiplier {
  std::optional<MatrixInstruction> matrix;
  std::optional<Dot> dot;     // With neither, vectors are multiplied lane by lane.
  Operand left = Operand::A;  // the operand that has the rows
  int threads = 1;            // how many issue it together
  ValueType sum_type;
  int sums = 1;
  bool accumulates = true;  // false if there is nothing to sum over

  Operand operand(int side) const { return (side == 0) == (left == Operand::A) ? Operand::A : Operand::B; }
  bool is_asynchronous() const { return matrix && matrix->asynchronous; }
  bool reads_shared() const { return matrix && matrix->reads_shared(); }
  bool gathers() const { return matrix && matrix->gathers(); }
  bool gathers(Operand one) const { return gathers() && one == left; }
  bool reads_shared(Operand one) const { return reads_shared() && !gathers(one); }
  // Whether the operand may lie in shared memory with m or n innermost.
  bool reads_across_k(Operand one, int element_bytes) const {
    return gathers(one) || (matrix && matrix->reads_across_k(element_bytes));
  }
  int64_t sum_bytes() const { return int64_t{sum_type.lanes} * bytes(sum_type.scalar); }
};

// Threads of a block that take different slices of k add up their sums within each warp first, and then in
// shared memory.
struct Slices {
  int count = 1;  // the slices that meet in shared memory
  int peers = 1;  // the threads of one slice
  int sums_per_round = 1;
};

struct BufferDemand {
  int level = 0;
  int asked_depth = 1;  // as in Stage
  int64_t slot_bytes = 0;
  bool by_tma = false;
  bool for_epilogue = false;  // It is read after the sum, and not by the multiply.
  bool transformed = false;   // After TMA has filled it, warps apply a formula to it in place.
  bool multicast = false;     // One copy fills it in all blocks of a cluster.
  int fetch_registers = 0;    // A thread needs these to hold its share of one slot, with the addresses.
};

// The shared memory of sums: its bytes in a Demand, and its offsets in Resources.
struct SumsMemory {
  int64_t waiting = 0;
  int64_t totals = 0;
  int64_t slices = 0;
};

// What a block asks of its multiprocessor.
struct Demand {
  std::vector<BufferDemand> buffers;
  int64_t staging_bytes = 0;  // one slot of results, for one set of threads that multiply together
  SumsMemory sums;
  SumsMemory bias_sums;
  int sum_registers = 0;
  int held_registers = 0;
  bool even_steps = true;  // The loops inside the buffers' level have the same bounds in every step.
};

struct Outline {
  Multiplier multiplier;
  int team_threads = 1;  // in whole warps
  Slices slices;
  // A thread keeps its part of the results' reductions from one tile to the next, and leaves it only once.
  bool carries_sums = false;
  Demand demand;  // It starts with what the loops alone decide.
};

// Rejects a tiling that no sizes or addresses could make legal.
Result<Outline> make_outline(const Gemm& gemm, const Tiling& tiling, const Nest& nest, const Target& target);

// How many values of the dimensions that are `counted` one thread has among its sums.
int64_t values_in_thread(const Nest& nest, const Multiplier& multiplier,
                         const std::function<bool(int dim)>& counted);

// In a fragment of sums, so many lanes of a warp hold parts of one column, and of one row.
constexpr int64_t kLanesOfColumn = 8;
constexpr int64_t kLanesOfRow = 4;

// How many of `count` slices, which lie `distance` threads apart, can be added up within a warp.
int slices_in_warp(int64_t distance, int64_t count, const Target& target);

}  // namespace convjit
