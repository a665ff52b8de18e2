// The values that an index takes while every dimension is within its extent.
#pragma once

#include <span>

#include "gemm/gemm.h"

namespace convjit {

// Inclusive, and in sizes: w*2 + kw - 1 runs from -1 to out_w*2 - 1 under three taps.
struct Bounds {
  Expr min;
  Expr max;
};

Bounds bounds_over(const Expr& index, std::span<const Dim> dims);

// The bounds as numbers, for an index that no varying size bounds.
Range range_over(const Expr& index, std::span<const Dim> dims);

// Whether the index stays in [0, extent).
bool stays_inside(const Expr& index, const Expr& extent, std::span<const Dim> dims);

}  // namespace convjit
