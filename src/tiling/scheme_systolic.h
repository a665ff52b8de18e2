// The scheme for systolic instructions, which take both operands in registers. Those come straight from the
// tensors where 2D block messages can deliver them, and else through a pipeline in shared memory.
#pragma once

#include "tiling/schemes.h"

namespace convjit {

// Whether the target has one for the operands as they are.
bool suits_systolic(const Gemm& gemm, const Target& target);

void propose_systolic(const Proposals& proposals);

}  // namespace convjit
