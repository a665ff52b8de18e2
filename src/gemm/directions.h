// Each direction of a convolution as dimensions, and the indices of its three tensors over them.
//
// Call the tensor whose pixels the taps slide over "wide" (src, or dst when transposed) and the other
// "narrow". Whichever of the three tensors is the result, there are only three cases:
//
//   result    m                n                   k                    so that
//   narrow    batch, pixels    its channels        channels, taps       forward
//   wide      batch, pixels    channels, phases    channels, taps       backward data, transposed forward
//   weights   channels, taps   narrow's channels   batch, pixels        backward weights
//
// A wide result is split by pixel modulo stride into phases, each of which meets only some taps, so no
// product with an inserted zero is formed. Whatever the stride, the work is bounded by the tensors' sizes.
#pragma once

#include <array>
#include <vector>

#include "gemm/gemm.h"
#include "gemm/tensor.h"
#include "problem/problem.h"

namespace convjit {

// The three tensors, as indices into arrays.
enum Which : uint8_t { kSrc, kWeights, kDst };

struct Indexing {
  std::vector<Dim> dims;
  std::array<std::vector<Expr>, 3> sizes;    // by Which
  std::array<std::vector<Expr>, 3> indices;  // by Which
  std::array<Which, 3> operands{};           // the tensors that are A, B and C
  std::vector<Axis> weights_masks;           // taps that a phase does not meet
  std::vector<int> ragged_weights_dims;      // likewise, as indices of weights that leave their range
};

// `pack` groups share one b index, with their weights on the diagonal of a larger matrix.
Indexing index_problem(const Problem& problem, int64_t pack, bool exact_sizes);

// The tensors as the caller has them.
SymbolicTensor problem_tensor(const Problem& problem, const Indexing& indexing, Which which);
SymbolicTensor bias_tensor(const Problem& problem);

}  // namespace convjit
