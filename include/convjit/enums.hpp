// The enumerations that the public interface shares with the generator. Values are only ever appended.
#pragma once

#include <cstdint>

namespace convjit {

enum class Direction : uint8_t { Forward, BackwardData, BackwardWeights };

// clang-format off
enum class PostOpKind : uint8_t {
  Sum,
  Relu, Elu, Linear, Clip, Abs, Square, Sqrt, Exp, Log, Tanh, Logistic, Swish, SoftRelu, Mish,
  GeluErf, GeluTanh, HardSigmoid, HardSwish, Pow, Round,
  Add, Sub, Mul, Div, Min, Max, Ge, Gt, Le, Lt, Eq, Ne, Select, Prelu,
};
// clang-format on

// What f32 inputs may be rounded to before they are multiplied.
enum class MathMode : uint8_t { Strict, Tf32, Bf16, F16, Any };

enum class Algorithm : uint8_t { Direct, Winograd, Auto };

// What lies beyond the borders of src a b c d: 0 0 | a b c d, c b | a b c d, a a | a b c d, or c d | a b c d.
enum class PaddingMode : uint8_t { Zeros, Reflect, Replicate, Circular };

}  // namespace convjit
