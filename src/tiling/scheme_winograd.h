// Tilings for the steps of gemm/winograd.h.
#pragma once

#include "tiling/schemes.h"

namespace convjit {

// The multiplication is that of a grouped 1x1 convolution, so the scheme for cores tiles it as it is.
void propose_winograd(const Proposals& proposals);

// For a map with transforms: a thread has a whole tile in registers, for one channel or a vector of them.
Tiling transform_tiling(const Shape& shape, const Target& target);

}  // namespace convjit
