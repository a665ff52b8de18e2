// Asks for operands that a multiply reads straight from memory, some steps before it needs them. The warps
// that read the same data take the steps in turn.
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

// `reads` are those of the left and the right operand.
Prefetches plan_prefetches(const Frame& frame, std::span<const Access> reads);

}  // namespace convjit
