// Tensor formats, and what a convolution does besides summing products.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "convjit/enums.hpp"
#include "layout/layout.h"
#include "support/scalar.h"

namespace convjit {

// These are in the order of PostOpKind.
inline constexpr std::string_view kPostOpNames[] = {
    "sum",       "relu", "elu",      "linear", "clip",      "abs",  "square",   "sqrt",      "exp",
    "log",       "tanh", "logistic", "swish",  "soft_relu", "mish", "gelu_erf", "gelu_tanh", "hardsigmoid",
    "hardswish", "pow",  "round",    "add",    "sub",       "mul",  "div",      "min",       "max",
    "ge",        "gt",   "le",       "lt",     "eq",        "ne",   "select",   "prelu"};
static_assert(std::size(kPostOpNames) == static_cast<size_t>(PostOpKind::Prelu) + 1);

constexpr std::string_view name(PostOpKind kind) { return kPostOpNames[static_cast<size_t>(kind)]; }

struct TensorFormat {
  Scalar type = Scalar::F32;
  // Over the logical dimensions, in elements; every dimension has at least one mode. Block padding is
  // zero in inputs and is left zero in results.
  Layout layout;
  bool any = false;  // the search may replace `layout`, which starts as channels-last
  // If not 0, these are weights transformed for Winograd tiles of this side: see problem/winograd.h.
  int winograd = 0;
  bool operator==(const TensorFormat&) const = default;
};

// A scale or a zero point. Its values are dense, and arrive at run time.
struct Quantity {
  Scalar type = Scalar::F32;
  bool per_channel = false;
  bool operator==(const Quantity&) const = default;
};

constexpr int kMaxPostOps = 32;

struct PostOp {
  PostOpKind kind = PostOpKind::Relu;
  double alpha = 0;  // Sum: the scale
  double beta = 0;   // Sum: the zero point
  // The second operand of Add to Prelu, over dst's dimensions; one of size 1 is broadcast. For Sum, dst
  // itself, as the type that its old bits are read in.
  std::optional<TensorFormat> operand;
  std::optional<TensorFormat> condition;  // of Select
  bool operator==(const PostOp&) const = default;
};

struct Attributes {
  std::optional<Quantity> src_scale, weights_scale, dst_scale;
  std::optional<Quantity> src_zero_point, weights_zero_point, dst_zero_point;
  std::vector<PostOp> post_ops;
  MathMode math = MathMode::Strict;
  Algorithm algorithm = Algorithm::Direct;
  bool deterministic = true;
  bool operator==(const Attributes&) const = default;
};

}  // namespace convjit
