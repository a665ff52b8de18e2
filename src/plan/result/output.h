// The epilogue's reads, and the stores of its results.
#pragma once

#include "plan/result/result_sums.h"

namespace convjit {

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
    std::vector<int> pieces;  // one per group of a store's `write`
    std::vector<Expr> origin;
  };
  struct Store {
    Expr value;
    Access write;
    // Each set of threads that multiply together has its own slots, which take a chunk of one store at a
    // time.
    std::optional<Buffer> staging;
  };

  Epilogue epilogue;
  std::vector<Piece> pieces;
  std::optional<Repair> repair;
  std::vector<Access> inputs;        // The epilogue's reads have a group for each piece.
  std::vector<size_t> early_inputs;  // These are loaded before the sum, which then hides their latency.
  std::vector<Buffer> residuals;     // Staged inputs come through these.
  std::vector<Chunk> chunks;
  std::vector<Store> stores;
  bool atomic = false;
  std::vector<Expr> origin;  // the variables for a chunk's origin
  std::optional<PartialSums> partial_sums;

  int64_t staging_bytes() const;  // of one slot, or 0
};

// Stores the epilogue's results, through shared memory if the tiling says so.
Result<Output> plan_output(const Frame& frame, const Schedule& schedule, const Multiply& multiply,
                           WorkspaceSlices& workspace);

// The inputs that are worth loading before the sum, and that fit so many spare registers.
std::vector<size_t> early_inputs(const Output& output, int spare_registers, const Target& target);

// Stores the sums as they are to `view`, which counts from the corner of a block's tile.
Output plan_partial_output(const Frame& frame, const Multiply& multiply, const View& view);

}  // namespace convjit
