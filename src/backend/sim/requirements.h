// What can be checked before a kernel runs: that the target has what it uses, and that its sizes meet the
// ranges and multiples that its code relies on.
#pragma once

#include "backend/sim/bytecode.h"
#include "target/target.h"

namespace convjit::sim {

// Throws an internal error.
void check_requirements(const Kernel& kernel, const Bytecode& code, const Target& target);

}  // namespace convjit::sim
