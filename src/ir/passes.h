// The passes that stand between lowering and a back end.
#pragma once

#include "ir/program.h"

namespace convjit {

// Runs all passes in order, and verifies the result.
Kernel optimise(Kernel kernel);

}  // namespace convjit
