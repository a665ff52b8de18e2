// The kernels that stand around a multiplication: copies, reductions and fills.
#pragma once

#include <span>
#include <vector>

#include "gemm/gemm.h"
#include "gemm/tensor.h"

namespace convjit {

// A map that has no views yet, and the indices of its result.
struct EmptyMap {
  Gemm gemm;
  std::vector<Expr> indices;
};

// It has one dimension of m for each extent.
EmptyMap empty_map(std::string name, std::span<const Expr> extents);

// to[x] = from[at], or zero where that lies outside `from`. `at` is over x, the indices of `space`.
Gemm copy_map(EmptyMap space, const SymbolicTensor& from, std::span<const Expr> at, const SymbolicTensor& to);
// The same for from[x + shift]. An empty `shift` is all zeros.
Gemm copy_map(const SymbolicTensor& from, const SymbolicTensor& to, std::span<const int64_t> shift = {});

// Sums `from` over every dimension but `kept`, into the vector `to`.
Gemm sum_map(const SymbolicTensor& from, int kept, const SymbolicTensor& to, Scalar accumulator);

Gemm zero_map(const SymbolicTensor& tensor);

// Zeroes the block padding of `tensor`: one map per padded dimension.
std::vector<Gemm> zero_padding_maps(const SymbolicTensor& tensor);

// Writes B out over its own dimensions, masks applied, with `innermost` padded to 16 bytes, and makes
// `gemm` read that copy. Returns the map that writes it.
Gemm expand_b(Gemm& gemm, int innermost, WorkspaceSlices& workspace);

}  // namespace convjit
