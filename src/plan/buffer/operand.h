// The way of an operand to the multiply: straight from its tensor, or through a buffer.
#pragma once

#include "plan/multiply/multiply.h"
#include "plan/plan.h"

namespace convjit {

// Adds the operand's buffer, if it has one, to `plan`.
Result<OperandSource> plan_operand(Plan& plan, const MultiplyShape& shape, Operand operand);

}  // namespace convjit
