// The messages with which a warp of dpas moves a tensor, as far as its traits tell. The planner proves them
// from the addresses (plan/access/warp_access.h).
#pragma once

#include "outline/estimate.h"

namespace convjit {

// The least fold of rows along `down` that makes rectangles of a tensor which is contiguous along `across`,
// or 0 if none does.
int64_t rectangle_fold(const Shape& shape, Operand operand, int across, int down, const Target& target);

// Of one warp: in one step for an operand, and in one tile for C.
struct Messages {
  double rectangles = 0;
  double blocks = 0;
  double scattered = 0;  // Each lane has an address of its own.
  double moves = 0;      // between registers, to sort the elements out
  double bytes = 0;
};

// For a tensor that is not staged.
Messages count_messages(const Outlined& outlined, Operand operand);

}  // namespace convjit
