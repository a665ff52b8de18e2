// The passes that stand between lowering and a back end. None changes what a kernel computes, or the
// order of its statements.
#pragma once

#include <functional>

#include "ir/program.h"

namespace convjit {

// Sees a kernel as lowering made it, and again after each pass, with the name of that step.
using PassObserver = std::function<void(std::string_view step, const Kernel&)>;

// Runs all passes in order, and verifies the result.
Kernel optimise(Kernel kernel, const PassObserver& observer = {});

// The passes, in that order. They build expressions without simplifying them, since the simplifier would
// undo their work: their sums may nest.
namespace passes {

// Removes statements whose results nothing needs.
void remove_dead_code(Kernel& kernel);
// In blocks of one thread, runs a copy of a loop's body without masks wherever they would all pass.
void peel_borders(Kernel& kernel);
// Replaces variables that merely name an expression of sizes by that expression.
void forward_sizes(Kernel& kernel);
// Where the kernel asks for it, a loop adds to the multiples of its counter instead of multiplying.
void step_indices(Kernel& kernel);
// Divides by a power of two with a shift, and in 32-bit kernels by a size with a multiplication.
void strengthen_divisions(Kernel& kernel);
// Hands every expression of sizes to the host, as a Parameter.
void extract_parameters(Kernel& kernel);
// Gives every operation a variable, computed once and outside the loops that it does not depend on.
void hoist_and_share(Kernel& kernel);
// Folds the variables that hoist_and_share() made back into their only use, where that follows at once.
void inline_temporaries(Kernel& kernel);

}  // namespace passes
}  // namespace convjit
