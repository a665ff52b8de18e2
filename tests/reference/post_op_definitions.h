// The post-ops as oneDNN defines them. The generator and the reference share their translation into formulas,
// so tests hold both against this.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "convjit/enums.hpp"

namespace convjit {

// `y` is the operand, or for Sum the earlier dst. Select is left out.
inline double defined_post_op(PostOpKind kind, double alpha, double beta, double x, double y) {
  using enum PostOpKind;
  const auto logistic = [](double z) { return 1 / (1 + std::exp(-z)); };
  const auto softplus = [](double z) { return std::max(z, 0.0) + std::log1p(std::exp(-std::abs(z))); };
  const auto clamp = [](double z, double low, double high) { return z < low ? low : z > high ? high : z; };
  switch (kind) {
    case Sum: return x + alpha * (y - beta);
    case Relu: return x > 0 ? x : alpha * x;
    case Elu: return x > 0 ? x : alpha * std::expm1(x);
    case Linear: return alpha * x + beta;
    case Clip: return clamp(x, alpha, beta);
    case Abs: return std::abs(x);
    case Square: return x * x;
    case Sqrt: return std::sqrt(x);
    case Exp: return std::exp(x);
    case Log: return std::log(x);
    case Tanh: return std::tanh(x);
    case Logistic: return logistic(x);
    case Swish: return x * logistic(alpha * x);
    case SoftRelu: return softplus(alpha * x) / alpha;
    case Mish: return x * std::tanh(softplus(x));
    case GeluErf: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case GeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case HardSigmoid: return clamp(alpha * x + beta, 0, 1);
    case HardSwish: return x * clamp(alpha * x + beta, 0, 1);
    case Pow: return alpha * std::pow(x, beta);
    case Round: return std::rint(x);
    case Add: return x + y;
    case Sub: return x - y;
    case Mul: return x * y;
    case Div: return x / y;
    case Min: return std::min(x, y);
    case Max: return std::max(x, y);
    case Ge: return x >= y ? 1 : 0;
    case Gt: return x > y ? 1 : 0;
    case Le: return x <= y ? 1 : 0;
    case Lt: return x < y ? 1 : 0;
    case Eq: return x == y ? 1 : 0;
    case Ne: return x != y ? 1 : 0;
    case Prelu: return x > 0 ? x : x * y;
    case Select: break;
  }
  return std::nan("");
}

}  // namespace convjit
