// The epilogue's reads, and the stores of its results.
#pragma once

#include "plan/multiply/multiply.h"
#include "plan/plan.h"

namespace convjit {

// Stores to C, through shared memory if the tiling says so. Adds the buffers of staged inputs to the plan.
Result<Output> plan_output(Plan& plan, const MultiplyShape& shape);

// Stores the sums as they are to `view`, which counts from the corner of a block's tile.
Output plan_partial_output(const Plan& plan, const MultiplyShape& shape, const View& view);

}  // namespace convjit
