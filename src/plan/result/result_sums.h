// The epilogue's part of a reduction of the results, such as a norm's statistics.
//
// Each thread adds up its own values, the lanes of a warp add up theirs, and every warp writes what it has to
// a slot of its own. A map then adds the slots in order, so no block waits for another and sums repeat bit
// for bit. A slot belongs to a tile, or to a persistent block whose tiles all add to the same reductions.
#pragma once

#include "gemm/tensor.h"
#include "plan/multiply/multiply.h"
#include "plan/result/split_k.h"

namespace convjit {

struct PartialSums {
  Access mask;              // It has a group for each piece of the output, and is never read.
  std::vector<int> key_of;  // By piece. Pieces of one key are added lane by lane.
  // A key's lanes in an order in which `repeats` equal rows follow one another. Those are added next.
  std::vector<int64_t> lane_order;
  int repeats = 1;
  std::vector<int> lane_distances;  // Then threads of a warp exchange their sums, over each of these.
  Expr writes = boolean(true);      // whether this thread then writes them
  Access write;                     // It has a group for each key.
  Expr plane;                       // the variable in `write` for the plane
  // If this is defined, threads carry their sums through the walk, and it is the variable for their team.
  Expr team;
  Gemm finish;  // the map that adds up the slots
};

// `pieces` are the points of the vectors that the epilogue works on, counted from `position`.
PartialSums plan_partial_sums(const Frame& frame, const Schedule& schedule, const Position& position,
                              std::span<const Group> pieces, WorkspaceSlices& workspace);

}  // namespace convjit
