// Cache blocking along k, on a CPU. In `loop=ic/stage=b/loop=w32/loop=ic256` a panel of B serves 32 tiles
// before the next is packed, so each tile's sums wait in scratch memory for their next turn.
#pragma once

#include "plan/result/split_k.h"

namespace convjit {

struct ScratchSums {
  Expr first = boolean(true);  // This is the first turn of the k loops that stand outside others.
  Expr last = boolean(true);   // This is the last.
  Expr address = 0;            // where the present accumulators lie among those that wait
};

// Returns nothing if the k loops are innermost.
std::optional<ScratchSums> plan_scratch_sums(const Frame& frame, const Schedule& schedule);

}  // namespace convjit
