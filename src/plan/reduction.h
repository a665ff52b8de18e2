// How the sum over k is shared: among the threads of a block, and among blocks.
//
// Blocks that share a tile never wait for one another. Each writes its part to a slot of its own, and a
// second kernel adds a tile's slots in order and applies the epilogue, so results repeat bit for bit.
#pragma once

#include <optional>

#include "gemm/tensor.h"
#include "plan/plan.h"

namespace convjit {

Slices plan_slices(const Plan& plan);

struct Scheduled {
  Schedule schedule;
  std::optional<View> slot;  // where an item's partial sums go, over the dimensions counted from its corner
  std::optional<Gemm> start;
  std::optional<Gemm> finish;
};

Result<Scheduled> plan_schedule(const Plan& plan, WorkspaceSlices& workspace);

}  // namespace convjit
