// The formulations under which a problem suits matrix instructions.
#pragma once

#include <memory>
#include <vector>

#include "schemes/schemes.h"

namespace convjit {

// Each with its pixels fused, and apart too where a halo may pay.
std::vector<std::shared_ptr<const Shape>> matrix_shapes(const Proposals& proposals,
                                                        const MatrixInstruction& matrix);

}  // namespace convjit
