// What can be checked before a kernel runs: that the target has what it uses, and that its sizes meet the
// ranges and multiples that its code relies on.
#pragma once

#include "backend/sim/bytecode.h"
#include "target/target.h"

namespace convjit::sim {

// Both throw an internal error.
void check_requirements(const Kernel& kernel, const Bytecode& code, const Target& target);
// Of the kernel's block, thread and parameters.
void check_promises(const Kernel& kernel);
// Kernels of one text may each have been derived under promises of their own, which this spells out.
std::string promises_text(const Kernel& kernel);

}  // namespace convjit::sim
