// How a patch travels between its tensor and shared memory.
#pragma once

#include "plan/buffer/shared_tile.h"
#include "plan/plan.h"

namespace convjit {

enum class Way : uint8_t { Load, Store };

// Boxes of the tensor, with the hardware's bounds check in place of masks.
Result<TileCopy> plan_box_copy(const Patch& patch, Way way);

// For a patch of fused pixels: the hardware walks them, one tap at a time. `view` is the patch's, over the
// dimensions, and `origin` the tile's corner.
Result<TileCopy> plan_im2col_copy(const Patch& patch, const View& view, std::span<const Dim> dims,
                                  const std::vector<Expr>& origin);

// Always possible: vectors where they are provable, through a transposition in registers where the two
// sides are contiguous along different coordinates.
ThreadCopy plan_thread_copy(const Patch& patch, Way way, const Target& target);

}  // namespace convjit
