#include "gemm/post_ops.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "expr/functions.h"
#include "support/error.h"

namespace convjit {
namespace {

using functions::number;

Expr times(const Expr& x, double factor) { return factor == 1 ? x : x * number(x, factor); }

Expr affine(const Expr& x, double slope, double offset) {
  return offset == 0 ? times(x, slope) : fma(x, number(x, slope), number(x, offset));
}

// Comparisons keep a NaN, which min() and max() may drop.
Expr clamp(Expr x, double low, double high) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (low != -kInfinity) x = select(x < number(x, low), number(x, low), x);
  return high == kInfinity ? x : select(number(x, high) < x, number(x, high), x);
}

// (1 + tanh z) / 2 is the logistic function of 2z.
Expr gelu_tanh(const Expr& x) {
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  return x * functions::logistic(x * affine(x * x, 0.044715 * slope, slope));
}

}  // namespace

Expr post_op_value(const PostOp& post_op, const Expr& x, const Expr& operand, const Expr& condition) {
  using enum PostOpKind;
  const double alpha = post_op.alpha;
  const double beta = post_op.beta;
  const Expr zero = number(x, 0);
  const auto flag = [&](const Expr& test) { return select(test, number(x, 1), zero); };
  switch (post_op.kind) {
    case Sum: {
      const Expr old = beta == 0 ? operand : operand - number(x, beta);
      return alpha == 1 ? x + old : fma(old, number(x, alpha), x);
    }
    case Relu: return select(x < zero, alpha == 0 ? zero : times(x, alpha), x);
    case Elu: return select(x < zero, times(functions::expm1_negative(x), alpha), x);
    case Linear: return affine(x, alpha, beta);
    case Clip: return clamp(x, alpha, beta);
    case Abs: return apply(Op::Abs, {x});
    case Square: return x * x;
    case Sqrt: return apply(Op::Sqrt, {x});
    case Exp: return functions::exp(x);
    case Log: return functions::log(x);
    case Tanh: return functions::tanh(x);
    case Logistic: return functions::logistic(x);
    case Swish: return x * functions::logistic(times(x, alpha));
    case SoftRelu: return times(functions::softplus(times(x, alpha)), 1 / alpha);
    case Mish: return x * functions::tanh_of_softplus(x);
    case GeluErf: return x * functions::normal_distribution(x);
    case GeluTanh: return gelu_tanh(x);
    case HardSigmoid: return clamp(affine(x, alpha, beta), 0, 1);
    case HardSwish: return x * clamp(affine(x, alpha, beta), 0, 1);
    case Pow: return times(functions::pow(x, beta), alpha);
    case Round: return apply(Op::Round, {x});
    case Add: return x + operand;
    case Sub: return x - operand;
    case Mul: return x * operand;
    case Div: return x / operand;
    case Min: return min(x, operand);
    case Max: return max(x, operand);
    case Ge: return flag(operand <= x);
    case Gt: return flag(operand < x);
    case Le: return flag(x <= operand);
    case Lt: return flag(x < operand);
    case Eq: return flag(equal(x, operand));
    case Ne: return select(equal(x, operand), zero, number(x, 1));
    case Select: return select(equal(condition, number(condition, 0)), operand, x);
    case Prelu: return select(zero < x, x, x * operand);
  }
  fail_internal("post-op {} has no formula", static_cast<int>(post_op.kind));
}

}  // namespace convjit
