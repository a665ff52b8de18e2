// Cache blocking along k. In `loop=ic/stage=b/loop=w32/loop=ic256` a panel of B serves 32 tiles before the
// next is packed, so each tile's sums have to wait for their next turn.
#pragma once

#include "plan/plan.h"

namespace convjit {

Result<Carry> plan_carry(const Plan& plan);

}  // namespace convjit
