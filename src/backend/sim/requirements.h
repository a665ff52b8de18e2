// What can be checked before a kernel runs: that the target has what it uses, and that its sizes meet the
// ranges and multiples that its code relies on.
#pragma once

#include "backend/sim/bytecode.h"
#include "target/target.h"

namespace convjit::sim {

// Both throw an internal error.
void check_requirements(const Kernel& kernel, const Bytecode& code, const Target& target);
// Kernels of one text share their code, but each was derived under promises of its own about its block,
// thread and parameters. So this takes the kernel that is launched, and not the one that was loaded.
void check_promises(const Kernel& kernel);

}  // namespace convjit::sim
