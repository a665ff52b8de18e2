// Two or three slots for each operand, on chips that have no producer threads.
//
// Every thread loads its share of a step into registers, multiplies the step before out of one slot, and then
// stores its share into the other. The multiply hides the loads, and a step takes one barrier.
//
// With three slots the multiply is two steps behind, and stands between the halves of a split barrier, so a
// warp that is early has work to do while the others store.
#pragma once

#include "plan/plan.h"

namespace convjit {

// Sets Plan::pipeline_level and the depths where the tiling asks for several slots, or leaves their number
// open and has room for them.
std::optional<Rejection> plan_pipeline(Plan& plan);

// That hold a thread's share of a step, and its addresses.
int pipeline_registers(const Plan& plan);

}  // namespace convjit
