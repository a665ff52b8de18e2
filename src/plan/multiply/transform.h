// A map's constant matrices as straight-line arithmetic. They are applied one dimension after the other, so a
// 6 x 6 tile takes 12 products of a matrix and a vector, and a zero in a matrix takes nothing.
#pragma once

#include "plan/multiply/multiply.h"

namespace convjit {

Result<Multiply> plan_transforms(const Frame& frame, const OperandSource& source);

}  // namespace convjit
