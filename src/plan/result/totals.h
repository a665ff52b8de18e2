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

#include <optional>

#include "plan/plan.h"

namespace convjit {

// None if the sums are short. The multiply, the schedule and any carry must have been planned.
Result<std::optional<Totals>> plan_totals(const Plan& plan);

// The bytes that the totals take in a core's scratch memory, or else in one thread.
int64_t totals_bytes(const Plan& plan);

}  // namespace convjit
