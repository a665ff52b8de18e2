// When two warps may multiply together (dpasw).
//
// They must run in lockstep on a fused pair of execution units. Intel's compiler turns that fusion off for a
// kernel with a multiply inside any loop or branch that differs between blocks, so a plan with pairs has
// none.
#pragma once

#include "plan/plan.h"

namespace convjit {

std::optional<Rejection> check_pairs(const Plan& plan);

}  // namespace convjit
