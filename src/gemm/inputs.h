// An input as the multiplication sees it: its segments joined, its formula applied, and then upsampled and
// padded.
#pragma once

#include "gemm/directions.h"
#include "gemm/tensor.h"

namespace convjit {

// Views of it compute their elements, if the problem asks for any of that. `remaps` are for src's spatial
// axes.
SymbolicTensor input_tensor(const Problem& problem, Which which, const std::vector<Expr>& sizes,
                            std::span<const Remap> remaps);

}  // namespace convjit
