// Blocked summation. An accumulator's error grows with the number of terms that it takes, and an integer one
// overflows. So a long sum is moved into a second set of accumulators, the totals, after each block of terms:
//
//   for h, for w:                     4,096 pixels a row
//     sum += x[h, w] * dy[h, w]
//     if w % 1024 == 1023:            Totals::due
//       total, sum = total + sum, what that addition rounded away
//
// Since the remainder goes back into the accumulator, as in Kahan's summation, a sum of any length errs like
// one block. An integer sum moves all but its low bits, so that its F32 total is exact.
#pragma once

#include "plan/result/split_k.h"

namespace convjit {

struct Totals {
  int level = 0;
  Expr due;                     // A block ends with the present turn at that level.
  bool keeps_remainder = true;  // The accumulator goes on from what its total could not hold.
  bool in_scratch = false;      // They lie in a CPU's scratch memory, in the order of its waiting sums.
  bool may_spill = true;        // They are used so seldom that they need not fit the registers.
};

// Returns nothing if the sums are short. `depth` is the Multiply's.
Result<std::optional<Totals>> plan_totals(const Frame& frame, const Schedule& schedule, int depth);

}  // namespace convjit
