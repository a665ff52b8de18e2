// The scheme for systolic instructions, which take both operands in registers. Those come straight from the
// tensors where 2D block messages can deliver them, and else through a pipeline in shared memory.
#pragma once

#include "tiling/schemes.h"

namespace convjit {

void propose_systolic(const Proposals& proposals);

}  // namespace convjit
