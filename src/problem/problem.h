// What to compute: one convolution in one direction, with its tensors and attributes.
//
// Names follow the forward pass in every direction, so in backward data `src` is the result.
// Output o and tap k of an axis meet input o*stride - pad + k*dilation; when `transposed`, input i and
// tap k meet output i*stride - pad + k*dilation.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <optional>
#include <vector>

#include "formula/graph.h"
#include "layout/layout.h"
#include "problem/attributes.h"
#include "support/scalar.h"

namespace convjit {

constexpr std::string_view name(Direction direction) {
  constexpr std::string_view kNames[] = {"fwd", "bwd_d", "bwd_w"};
  return kNames[static_cast<int>(direction)];
}

// These are in the order of PaddingMode.
inline constexpr std::string_view kPaddingModeNames[] = {"zeros", "reflect", "replicate", "circular"};

constexpr std::string_view name(PaddingMode mode) { return kPaddingModeNames[static_cast<int>(mode)]; }

// The three tensors, as indices into arrays.
enum Which : uint8_t { kSrc, kWeights, kDst };

constexpr std::string_view name(Which which) {
  return which == kSrc ? "src" : which == kDst ? "dst" : "weights";
}

struct SpatialAxis {
  int64_t input = 1;  // after any upsampling
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;  // 1 is dense
  int64_t pad = 0;       // before the first element, and possibly negative; the end's follows from the rest
  int64_t upsample = 1;  // Each pixel of src stands for this many of the input.
  bool operator==(const SpatialAxis&) const = default;
};

struct ShapedTensor {
  TensorFormat format;
  std::vector<int64_t> sizes;
  bool operator==(const ShapedTensor&) const = default;
};

constexpr int kMaxSegments = 8;

// What is fused with one of the three tensors. problem/fusion.h has the rules.
struct Surroundings {
  // An input's elements pass through it before they are upsampled and padded. The result's pass through it
  // before they are stored, and it may have further values and reductions.
  formula::Graph formula;
  std::vector<ShapedTensor> tensors;  // that the formula reads
  std::vector<ShapedTensor> results;  // that take its further values
  int axis = 1;
  std::vector<ShapedTensor> segments;  // If there are any, the tensor is these, end to end along `axis`.
  bool operator==(const Surroundings&) const = default;
};

// The logical dimensions are src [n, ic, input / upsample...], dst [n, oc, output...], bias [oc] and, with or
// without groups and transposed or not, weights [g, oc/g, ic/g, taps...].
struct Problem {
  Direction direction = Direction::Forward;
  bool transposed = false;
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t in_channels = 1;        // over all groups
  int64_t out_channels = 1;       // over all groups
  std::vector<SpatialAxis> axes;  // one to three, outermost first
  TensorFormat src;
  TensorFormat weights;
  TensorFormat dst;
  std::optional<TensorFormat> bias;  // an input of Forward, a result of BackwardWeights
  Attributes attributes;
  int alignment = 16;  // bytes, of every tensor's pointer; a tensor's elements are always aligned
  PaddingMode padding_mode = PaddingMode::Zeros;
  std::array<Surroundings, 3> around;  // by Which
  // A map has no weights. It is otherwise a depthwise layer of one tap, whose weights would all be 1.
  bool map = false;
  bool operator==(const Problem&) const = default;
};

// The position of each pointer among the arguments of a run.
namespace argument {
constexpr int kWorkspace = 0;  // aligned to 256 bytes
constexpr int kSrc = 1;
constexpr int kWeights = 2;
constexpr int kBias = 3;
constexpr int kDst = 4;
constexpr int kSrcScale = 5;
constexpr int kWeightsScale = 6;
constexpr int kDstScale = 7;
constexpr int kSrcZeroPoint = 8;
constexpr int kWeightsZeroPoint = 9;
constexpr int kDstZeroPoint = 10;
constexpr int post_op_operand(int position) { return 11 + 2 * position; }
constexpr int post_op_condition(int position) { return 12 + 2 * position; }
constexpr int formula_tensor(Which which, int number) {
  return post_op_operand(kMaxPostOps) + which * formula::kMaxTensors + number;
}
constexpr int segment(Which which, int number) {
  return formula_tensor(Which::kDst, formula::kMaxTensors) + (which == Which::kDst ? kMaxSegments : 0) +
         number;
}
constexpr int result(int number) { return segment(Which::kDst, kMaxSegments) + number; }
constexpr int kCount = result(formula::kMaxResults);

constexpr int of(Which which) { return which == Which::kSrc ? kSrc : which == Which::kDst ? kDst : kWeights; }
}  // namespace argument

std::vector<int64_t> src_sizes(const Problem& problem);
std::vector<int64_t> weights_sizes(const Problem& problem);
std::vector<int64_t> dst_sizes(const Problem& problem);
std::vector<int64_t> sizes_of(const Problem& problem, Which which);

auto& format_of(std::convertible_to<const Problem&> auto& problem, Which which) {
  return which == kSrc ? problem.src : which == kDst ? problem.dst : problem.weights;
}

inline Which result_of(const Problem& problem) {
  return problem.direction == Direction::Forward        ? kDst
         : problem.direction == Direction::BackwardData ? kSrc
                                                        : kWeights;
}

}  // namespace convjit
