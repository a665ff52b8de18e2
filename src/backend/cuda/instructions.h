// The PTX of each instruction of target/instruction.h.
#pragma once

#include "backend/cuda/expressions.h"

namespace convjit::cuda {

void print_call(const Call& call, const Kernel& kernel, ExpressionPrinter& expressions, Assembly& assembly);

}  // namespace convjit::cuda
