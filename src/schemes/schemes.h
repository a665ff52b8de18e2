// Schemes: the families of tilings worth considering. Each searches a few parameters and derives the rest.
// They see dimensions by role and kind, so a data gradient is a forward pass to them. A weight gradient sums
// over pixels, and where that takes other loops they ask Shape::is_weight_gradient().
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "problem/problem.h"
#include "schemes/draft.h"

namespace convjit {

// A family of tilings with a few free choices, each of `extents[i]` values. A point may propose several
// tilings, or none.
struct Grid {
  std::vector<size_t> extents;
  std::function<void(std::span<const int> point)> propose;
};

struct Proposals {
  const Problem& problem;
  const Target& target;
  bool exact_sizes = false;
  std::shared_ptr<const Shape> plain;
  std::function<void(const std::shared_ptr<const Shape>&, const Tiling&)> add;
  // Proposes some or all of the points, before it returns.
  std::function<void(std::span<const Grid>)> explore;
  // The tag that the search has already given weights of `any` layout. Tiles that stream it are preferred.
  std::string_view packed_as;
  bool for_tuner = false;  // Tilings are also wanted that the model cannot tell from their rivals.

  // Every shape is decoded, placed and transformed as `plain` is.
  std::shared_ptr<const Shape> shape(Formulation formulation) const {
    formulation.decoding = plain->formulation.decoding;
    formulation.places = plain->formulation.places;
    formulation.winograd = plain->formulation.winograd;
    return formulation == plain->formulation ? plain : make_shape(problem, formulation, target, exact_sizes);
  }

  // Whether the multiplication reads weights in the layout that a formulation names.
  bool lays_out_weights() const {
    return problem.weights.any || (plain->formulation.winograd != 0 && problem.weights.winograd == 0);
  }
};

// Runs every scheme that suits the target.
void propose(const Proposals& proposals);

// wgmma and mma.sync, fed through shared memory.
void propose_matrix(const Proposals& proposals, const MatrixInstruction& matrix);
// dpas, which takes both operands in registers. Those come straight from the tensors where 2D
// block messages can deliver them, and else through a pipeline in shared memory.
void propose_systolic(const Proposals& proposals, const MatrixInstruction& matrix);
// Threads that each slide a window over a few outputs: depthwise and other layers with hardly any channels to
// sum.
void propose_windows(const Proposals& proposals);
// Threads that each multiply a small tile of a staged product, for types without a matrix instruction.
void propose_thread_tiles(const Proposals& proposals);
// One thread per core, with a tile of wide vectors.
void propose_vector_tiles(const Proposals& proposals);
// The same for the multiplication of gemm/winograd.h, which is that of a grouped 1x1 convolution.
void propose_winograd(const Proposals& proposals);

// The same tiling in clusters, for each operand whose copies two blocks could share.
std::vector<Tiling> clustered_tilings(const Shape& shape, const Tiling& tiling, const Target& target);

// Tilings that need no shared operands, best first. They suit maps, and the last always exists, for any
// Gemm, without workspace.
std::vector<Tiling> direct_tilings(const Shape& shape, const Target& target);

// For a map with transforms: a thread has a whole tile in registers, for one channel or a vector of them.
Tiling transform_tiling(const Shape& shape, const Target& target);

}  // namespace convjit
