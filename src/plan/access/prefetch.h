// Asks for operands that a multiply reads straight from memory, before it needs them.
#pragma once

#include "plan/access/access.h"
#include "plan/frame.h"

namespace convjit {

struct Prefetch {
  Expr due;  // It is this warp's turn.
  Storage storage;
  std::vector<Transfer> transfers;  // A vector stands for its cache line.
};

struct Prefetches {
  std::vector<Prefetch> first;  // at the start of a sum, for the steps that come too early for the others
  std::vector<Prefetch> later;  // in each step
};

// On a GPU they run some steps ahead, and the warps that read the same data take the steps in turn. `reads`
// are those of the left and the right operand.
Prefetches plan_prefetches(const Frame& frame, std::span<const Access> reads);

// On a core, the first of the tiles that share a panel of B would wait for memory, and the rest would leave
// memory idle. Each tile therefore asks for its share of the next panel: if a step reads 16 lines and 8 tiles
// share them, tile 3 asks for lines 6 and 7 of the same step there.
Prefetches plan_panel_prefetch(const Frame& frame, const Access& b);

}  // namespace convjit
