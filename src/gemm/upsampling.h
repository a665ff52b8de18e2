// Nearest upsampling, folded into the weights. A filter over repeated pixels meets each of them with several
// taps, whose weights can be added beforehand. Upsampling by 2 before the taps a b c is the transposed
// convolution of stride 2 with the taps
//
//   c    b + c    a + b    a
//
// which has 2 products for each result where the original has 3, and in two dimensions 4 for 9.
#pragma once

#include "gemm/maps.h"
#include "problem/problem.h"

namespace convjit {

bool can_fold_upsampling(const Problem& problem);

// The transposed problem. Only its geometry is meaningful.
Problem folded_geometry(Problem problem);

// Adds up `weights` into `folded`.
Gemm fold_map(const Problem& problem, const SymbolicTensor& weights, const SymbolicTensor& folded);

// The adjoint, for a gradient. It still lacks C and the epilogue.
EmptyMap unfold_map(const Problem& problem, const SymbolicTensor& folded);

}  // namespace convjit
