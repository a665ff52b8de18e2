// The formulations under which a problem suits matrix instructions.
#pragma once

#include <memory>
#include <vector>

#include "schemes/schemes.h"

namespace convjit {

// Each with its pixels fused, and apart too where a halo may pay.
std::vector<std::shared_ptr<const Shape>> matrix_shapes(const Proposals& proposals,
                                                        const MatrixInstruction& matrix);

// Whether wgmma could read A itself only after threads have rearranged it.
bool needs_gathering(const Shape& shape);
// Whether the instruction is so narrow that reading A bounds it, and one fragment could serve several taps.
bool shares_fragments(const Shape& shape);

}  // namespace convjit
