// The ways to write a problem as one multiplication with maps before and after it.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "gemm/fuse.h"
#include "gemm/gemm.h"
#include "gemm/tensor.h"
#include "problem/problem.h"
#include "support/error.h"

namespace convjit {

// What is done about values that a multiply cannot take as they are stored.
struct Decoding {
  // By Operand: the epilogue corrects the sum for its zero point, which is otherwise subtracted on reading.
  std::array<bool, 2> correct{};
  // An operand of another type is repacked as this one, and an fp4 result as f32.
  std::optional<Scalar> convert;
  // Copy: it goes through the workspace. Widen: it is converted on its way to shared memory. Split: its copy
  // holds several parts that add up to each value (gemm/split.h).
  enum class By : uint8_t { Copy, Widen, Split } by = By::Copy;
  bool splits() const { return by == By::Split; }
  bool operator==(const Decoding&) const = default;
};

// Where the work that surrounds a convolution is done. By default maps do all of it, around a bare
// multiplication.
struct Places {
  // By Which: an input is computed as the multiplication reads it, and not in a copy. The gradient of a
  // remapped src is summed over each pixel's positions by the multiplication, and not by a map.
  std::array<bool, 3> inlined{};
  bool partials = false;  // The epilogue leaves partial sums for the result's reductions.
  bool fold = false;      // Upsampling is folded into the weights.
  bool operator==(const Places&) const = default;
};

// Those that might suit the problem, starting with the default.
std::vector<Places> possible_places(const Problem& problem);
// Those that need the least workspace.
Places places_without_copies(const Problem& problem);

struct Formulation {
  int64_t pack = 1;  // groups that share one block-diagonal multiplication
  // By Operand: goes through a channels-last copy in the workspace, with rows of whole 16 bytes.
  std::array<bool, 3> repack{};
  // A's copy also holds the padding of its last axis, so that a window of taps and a few channels is one
  // aligned row.
  bool windows = false;
  bool expand = false;  // B is first written out over its own dimensions, zeros and all
  std::string weights;  // the tag, over [g, oc, ic, taps...], that weights of `any` layout take
  std::vector<Fusion> fusions;
  Decoding decoding;
  bool bias = false;   // the multiplication's kernel also sums the bias gradient, which is otherwise a map
  int winograd = 0;    // the side of a tile of results, if the multiplication is of transformed tiles
  int band = 0;        // the pixels of a row that become channels (gemm/band.h)
  bool cross = false;  // in a weight gradient, the taps of one axis slide over B (gemm/cross.h)
  bool flat = false;   // the taps of a filter that covers its input count as channels (gemm/flat.h)
  bool subsample = false;  // a copy holds only the pixels that a stride reaches (gemm/subsample.h)
  Places places;
  bool operator==(const Formulation&) const = default;
};

struct Steps {
  std::vector<Gemm> before;
  std::optional<Gemm> main;  // none if a tensor is empty
  std::vector<Gemm> after;
  WorkspaceSlices workspace;
};

// `problem` with the layouts and the algorithm that the formulation chooses.
Problem with_layouts(Problem problem, const Formulation& formulation);

Result<Steps> formulate(const Problem& problem, const Formulation& formulation, const SizeRule& rule);

// The maps of a reorder from argument::kSrc to argument::kDst.
std::vector<Gemm> formulate_reorder(const std::vector<int64_t>& sizes, const TensorFormat& from,
                                    const TensorFormat& to, int alignment);

}  // namespace convjit
