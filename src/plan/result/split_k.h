// How the sum over k is shared: among the threads of a block, and among blocks.
//
// Blocks that share a tile never wait for one another. Each writes its part to a slot of its own, and a
// second kernel adds a tile's slots in order and applies the epilogue, so results repeat bit for bit.
#pragma once

#include <functional>
#include <optional>

#include "gemm/tensor.h"
#include "plan/plan.h"

namespace convjit {

Slices plan_slices(const Plan& plan);

// Where the tiles that are split lie among the slots. The functions take such a tile's number.
struct Slots {
  Expr present;  // the slot of the item at hand
  Expr tiles;
  Expr count;
  Expr most_pieces;
  Expr first_tile = 0;
  std::function<Expr(const Expr&)> first;
  std::function<Expr(const Expr&)> pieces;
};

struct Scheduled {
  Schedule schedule;
  Slots slots;
};

Result<Scheduled> plan_schedule(const Plan& plan);

// How the sums of blocks that share a tile come together.
struct Meeting {
  std::optional<View> slot;  // where an item's partial sums go, over the dimensions counted from its corner
  std::optional<Gemm> start;
  std::optional<Gemm> finish;
};

Meeting plan_meeting(const Plan& plan, const Slots& slots, WorkspaceSlices& workspace);

}  // namespace convjit
