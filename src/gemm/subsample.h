// An axis with one tap and a stride, as in a residual network's shortcut, skips pixels of the wide tensor. A
// copy of that tensor then needs only the others, and the multiplication has no stride along that axis:
//
//   wide   a . b . c .          copy   a b c
//
// If the wide tensor is the result, the map that fills it from the copy writes the zeros between.
#pragma once

#include "gemm/gemm.h"
#include "gemm/tensor.h"
#include "problem/problem.h"

namespace convjit {

inline bool skips_pixels(const SpatialAxis& axis) {
  return axis.taps == 1 && axis.stride > 1 && axis.pad == 0;
}

// Whether a formulation may subsample. The pixels that a result skips must come out as zeros.
bool can_subsample(const Problem& problem);
// The operand that is the wide tensor, and so needs the copy.
Operand subsampled_operand(const Problem& problem);

Gemm subsample_map(const Problem& problem, const SymbolicTensor& wide, const SymbolicTensor& copy);
Gemm spread_map(const Problem& problem, const SymbolicTensor& copy, const SymbolicTensor& wide);

}  // namespace convjit
