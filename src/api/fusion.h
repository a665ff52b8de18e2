// Translates the fused parts of the public Description.
#pragma once

#include "convjit/convjit.hpp"
#include "problem/problem.h"

namespace convjit {

// The problem has its geometry and its three formats.
void resolve_fusion(const Description& description, Problem& problem);

std::vector<Tensor> describe_results(const Problem& problem);

}  // namespace convjit
