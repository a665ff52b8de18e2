// The rules that the loops, buffers and schedule of every tiling must keep.
#pragma once

#include "outline/outline.h"

namespace convjit {

// Bounds the size of generated code, and the planner's own time.
std::optional<Rejection> check_code_size(const Nest& nest);

std::optional<Rejection> check_structure(const Gemm& gemm, const Tiling& tiling, const Nest& nest,
                                         const Multiplier& multiplier, const Target& target);

}  // namespace convjit
