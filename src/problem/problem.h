// What to compute: one convolution in one direction, with its tensors and attributes.
//
// Names follow the forward pass in every direction, so in backward data `src` is the result.
// Output o and tap k of an axis meet input o*stride - pad + k*dilation; when `transposed`, input i and
// tap k meet output i*stride - pad + k*dilation.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "layout/layout.h"
#include "problem/attributes.h"
#include "support/scalar.h"

namespace convjit {

constexpr std::string_view name(Direction direction) {
  constexpr std::string_view kNames[] = {"fwd", "bwd_d", "bwd_w"};
  return kNames[static_cast<int>(direction)];
}

struct SpatialAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;  // 1 is dense
  int64_t pad = 0;       // before the first element, and possibly negative; the end's follows from the rest
  bool operator==(const SpatialAxis&) const = default;
};

// The logical dimensions are src [n, ic, input...], dst [n, oc, output...], bias [oc] and, with or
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
constexpr int kCount = post_op_operand(kMaxPostOps);
}  // namespace argument

std::vector<int64_t> src_sizes(const Problem& problem);
std::vector<int64_t> weights_sizes(const Problem& problem);
std::vector<int64_t> dst_sizes(const Problem& problem);

}  // namespace convjit
