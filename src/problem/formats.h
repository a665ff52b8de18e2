// Tensor formats from the way that users give them, a tag or strides, and back.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "problem/problem.h"

namespace convjit {

struct FormatSpec {
  Scalar type = Scalar::F32;
  std::string tag = "any";       // or empty, which means the same
  std::vector<int64_t> strides;  // in elements and logical order; they exclude a tag
};

// Gives the format of src, dst or bias. `field` names the tensor in errors.
TensorFormat tensor_format(const FormatSpec& spec, std::span<const int64_t> sizes, std::string_view field);

// For a post-op's operand, whose `sizes` are 1 where it is broadcast. It is never left as `any`.
TensorFormat operand_format(const FormatSpec& spec, std::span<const int64_t> sizes,
                            std::span<const int64_t> dst_sizes, std::string_view field);

// For a formula's tensor or result, or a segment. It is never left as `any`.
ShapedTensor shaped_tensor(const FormatSpec& spec, std::vector<int64_t> sizes, std::string_view field);

// `sizes` is [g, oc/g, ic/g, taps...], and so is the result. The spec may be written over those dimensions
// or, as PyTorch does, over [oc, ic/g, taps...]. Its rank tells which; for a tag of any rank, like axb,
// `group_dimension` does.
TensorFormat weights_format(const FormatSpec& spec, std::span<const int64_t> sizes, bool group_dimension);

// Weights that are transformed for Winograd have a tag such as wino4:gOhwi16o, which gives the side of a tile
// and the layout over stored_sizes().
bool is_winograd_tag(std::string_view tag);
// `sizes` is [oc, ic, 3, 3], with or without a group dimension of one.
TensorFormat winograd_format(const FormatSpec& spec, std::span<const int64_t> sizes);

// Turns the sizes [g, oc/g, ic/g, taps...] into [oc, ic/g, taps...].
std::vector<int64_t> merge_groups(std::span<const int64_t> sizes);

// The inverses, with tags in their usual names. Weights have a group dimension only where they need one.
FormatSpec activation_spec(const TensorFormat& format, std::span<const int64_t> sizes);
FormatSpec weights_spec(const TensorFormat& format, std::span<const int64_t> sizes);
FormatSpec shaped_spec(const ShapedTensor& tensor, Which beside);

}  // namespace convjit
