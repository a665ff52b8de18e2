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
#include "gemm/remap.h"
#include "gemm/tensor.h"
#include "problem/problem.h"

namespace convjit {

constexpr int kFirstPixel = 2;  // among the dimensions of src and dst
constexpr int kFirstTap = 3;    // among those of the weights

inline Which wide_of(const Problem& problem) { return problem.transposed ? kDst : kSrc; }
inline Which narrow_of(const Problem& problem) { return problem.transposed ? kSrc : kDst; }

struct Indexing {
  std::vector<Dim> dims;
  std::array<std::vector<Expr>, 3> sizes;  // by Which, as the tensors are stored
  std::array<std::vector<Expr>, 3>
      indices;                      // by Which. Those of src are positions that `remaps` turn into pixels.
  std::array<Which, 3> operands{};  // the tensors that are A, B and C
  std::vector<Remap> remaps;        // by spatial axis
  std::vector<Axis> input_masks;    // on A
  std::vector<Axis> weights_masks;  // taps that a phase does not meet
  std::vector<int> ragged_weights_dims;  // likewise, as indices of weights that leave their range
};

// What the gradient of a remapped src is computed for: every position, or every stored pixel, which then sums
// over its positions too. In that case src's indices are pixels. `Reached` leaves out the pixels that a
// stride skips (gemm/subsample.h).
enum class GradientAt : uint8_t { Positions, Pixels, Reached };

// `pack` groups share one b index, with their weights on the diagonal of a larger matrix.
Indexing index_problem(const Problem& problem, int64_t pack, const SizeRule& rule,
                       GradientAt gradient = GradientAt::Positions);

// The value that index_problem() gives the size variable of this name, if that is one of its own.
std::optional<int64_t> size_named(std::string_view name, const LayerSizes& sizes);

// The tensors as the caller has them.
SymbolicTensor problem_tensor(const Problem& problem, Which which, std::vector<Expr> sizes);
SymbolicTensor bias_tensor(const Problem& problem);

}  // namespace convjit
