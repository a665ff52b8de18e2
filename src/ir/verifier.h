// Checks the rules of expr/expr.h, ir/statement.h and target/instruction.h that need no values: scoping,
// types, operand counts and the instructions' fixed fields.
#pragma once

#include "ir/program.h"

namespace convjit {

// Throws an internal error that names the statement and the rule. Kernels pass before and after optimise().
void verify(const Kernel& kernel);

}  // namespace convjit
