// Tensor formats, and what a convolution does besides summing products.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "layout/layout.h"
#include "support/scalar.h"

namespace convjit {

struct TensorFormat {
  Scalar type = Scalar::F32;
  // Over the logical dimensions, in elements; every dimension has at least one mode. Block padding is
  // zero in inputs and is left zero in results.
  Layout layout;
  bool any = false;  // the search may replace `layout`, which starts as channels-last
  bool operator==(const TensorFormat&) const = default;
};

// A scale or a zero point. Its values are dense, and arrive at run time.
struct Quantity {
  Scalar type = Scalar::F32;
  bool per_channel = false;
  bool operator==(const Quantity&) const = default;
};

// clang-format off
enum class PostOpKind : uint8_t {
  Sum,
  Relu, Elu, Linear, Clip, Abs, Square, Sqrt, Exp, Log, Tanh, Logistic, Swish, SoftRelu, Mish,
  GeluErf, GeluTanh, HardSigmoid, HardSwish, Pow, Round,
  Add, Sub, Mul, Div, Min, Max, Ge, Gt, Le, Lt, Eq, Ne, Select, Prelu,
};
// clang-format on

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

// What f32 inputs may be rounded to before they are multiplied.
enum class MathMode : uint8_t { Strict, Tf32, Bf16, F16, Any };
enum class Algorithm : uint8_t { Direct, Winograd, Auto };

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
