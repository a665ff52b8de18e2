// Strict f32 on matrix instructions. Each value is the exact sum of three bf16 parts, of which each is at
// most 2^-8 of the one before. A dimension of k runs over the six products that matter, the smallest first:
//
//   a * b = a2 b0 + a1 b1 + a0 b2 + a1 b0 + a0 b1 + a0 b0,    within 2^-23 of it
//
// The parts of a tiny value would underflow, so all are scaled up. What overflows instead becomes NaN, as
// an Inf does, and is computed again from the caller's tensors (lower/repair.h).
#pragma once

#include <vector>

#include "gemm/tensor.h"

namespace convjit {

constexpr int64_t kSplitParts = 3;
constexpr double kSplitScale = 0x1p23;  // of each operand. It makes the least f32 a normal bf16.

// Appends the dimension of the products, and returns the part of A and of B that each takes.
std::array<Expr, 2> add_products(std::vector<Dim>& dims);

// `parts` holds one after another along `dim`, each as long as `sizes` says.
Gemm split_map(const SymbolicTensor& from, const SymbolicTensor& parts, std::span<const Expr> sizes, int dim);

}  // namespace convjit
