// Two slots for each operand, on chips that have no producer threads.
//
// Every thread loads its share of a step into registers, multiplies the step before out of one slot, and then
// stores its share into the other. The multiply hides the loads, and a step takes one barrier.
#pragma once

#include "plan/plan.h"

namespace convjit {

// Sets Plan::pipeline_level and the depths where the tiling asks for two slots, or leaves their number open
// and has room for them.
std::optional<Rejection> plan_pipeline(Plan& plan);

// That hold a thread's share of a step, and its addresses.
int pipeline_registers(const Plan& plan);

}  // namespace convjit
