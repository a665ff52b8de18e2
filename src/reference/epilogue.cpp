#include "reference/epilogue.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "support/elements.h"
#include "support/error.h"

namespace convjit::reference {
namespace {

using enum PostOpKind;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Range kAnything{-kInfinity, kInfinity, true};

// What one step may be off by, relative to its terms.
struct Precision {
  double arithmetic;      // four units of roundoff, for a product and a sum or for a reciprocal
  double transcendental;  // also as an absolute error, since formulas such as e^x - 1 cancel
  double smallest;
  double largest;
};

constexpr Precision kSingle{0x1p-22, 1e-5, std::numeric_limits<float>::min(),
                            std::numeric_limits<float>::max()};
constexpr Precision kDouble{0x1p-51, 1e-12, std::numeric_limits<double>::min(),
                            std::numeric_limits<double>::max()};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double clamp(double x, double low, double high) { return x < low ? low : x > high ? high : x; }

// The result is an input, a constant or a whole number.
bool never_rounds(PostOpKind kind) {
  return kind == Clip || kind == Abs || kind == Round || (kind >= Min && kind <= Ne);
}

bool is_arithmetic(PostOpKind kind) {
  return kind == Sum || kind == Relu || kind == Linear || kind == Square || kind == HardSigmoid ||
         kind == HardSwish || kind >= Add;
}

// x times a gate, which dips once below zero.
bool is_gated(PostOpKind kind) {
  return kind == Swish || kind == Mish || kind == GeluErf || kind == GeluTanh || kind == HardSwish;
}

// The size of what is added up inside the formula, since that may cancel in the result.
double inner_magnitude(PostOpKind kind, double alpha, double beta, double x, double y) {
  const double affine = std::abs(alpha * x) + std::abs(beta);
  switch (kind) {
    case Sum: return std::abs(x) + std::abs(alpha) * (std::abs(y) + std::abs(beta));
    case Linear:
    case HardSigmoid: return affine;
    case HardSwish: return affine * std::abs(x);
    case Add:
    case Sub: return std::abs(x) + std::abs(y);
    case Elu: return std::abs(alpha);
    case SoftRelu: return 1 / std::abs(alpha);
    default: return is_gated(kind) ? std::min(std::abs(x), 8.0) : 0;
  }
}

bool fits_f32(double value) { return value == static_cast<float>(value); }

// Whether no order of evaluation can round: all that the step forms is an f32 number.
bool is_exact(PostOpKind kind, double alpha, double beta, double x, double y, double result) {
  int exponent = 0;
  if (kind == Div && std::abs(std::frexp(y, &exponent)) != 0.5) return false;
  const bool product_fits =
      kind == Sum ? fits_f32(alpha * y) && fits_f32(alpha * beta) && fits_f32(alpha * (y - beta))
                  : fits_f32(alpha * x) && fits_f32(alpha * x + beta);
  return is_arithmetic(kind) && fits_f32(result) && fits_f32(y) && (product_fits || kind == Relu);
}

}  // namespace

double apply_post_op(PostOpKind kind, double alpha, double beta, double x, double y) {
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
  fail_internal("select has no formula of two operands");
}

double Epilogue::Source::at(const Coordinates& position) const {
  if (data == nullptr) return 0;
  int64_t offset = 0;
  for (const Mode& mode : modes) offset += position[mode.dim] / mode.step % mode.size * mode.stride;
  return load_element(type, data, offset);
}

Epilogue::Epilogue(const Problem& problem, std::span<const void* const> tensors)
    : wide_(problem.src.type == Scalar::F64) {
  if (problem.direction != Direction::Forward) return;
  const auto source = [&](int index, Scalar type, std::vector<Mode> modes) {
    std::erase_if(modes, [](const Mode& mode) { return mode.size == 1; });
    return Source{type, tensors[index], std::move(modes)};
  };
  const auto add_quantity = [&](PostOpKind kind, int index, const std::optional<Quantity>& quantity) {
    if (!quantity) return;
    const Mode channel{.dim = 1, .size = quantity->per_channel ? problem.out_channels : 1, .stride = 1};
    steps_.push_back({.kind = kind, .operand = source(index, quantity->type, {channel})});
  };
  const auto parameter = [&](double value) { return wide_ ? value : static_cast<float>(value); };

  const Attributes& attributes = problem.attributes;
  add_quantity(Mul, argument::kSrcScale, attributes.src_scale);
  add_quantity(Mul, argument::kWeightsScale, attributes.weights_scale);
  if (problem.bias) {
    std::vector<Mode> modes = problem.bias->layout.modes;
    for (Mode& mode : modes) mode.dim = 1;
    steps_.push_back({.kind = Add, .operand = source(argument::kBias, problem.bias->type, modes)});
  }
  for (int position = 0; position < std::ssize(attributes.post_ops); ++position) {
    const PostOp& post_op = attributes.post_ops[position];
    Step step{post_op.kind, parameter(post_op.alpha), parameter(post_op.beta)};
    if (post_op.kind == Sum) {
      step.operand = source(argument::kDst, post_op.operand->type, problem.dst.layout.modes);
    } else if (post_op.operand) {
      step.operand =
          source(argument::post_op_operand(position), post_op.operand->type, post_op.operand->layout.modes);
    }
    if (post_op.condition) {
      step.condition = source(argument::post_op_condition(position), post_op.condition->type,
                              post_op.condition->layout.modes);
    }
    steps_.push_back(std::move(step));
  }
  add_quantity(Div, argument::kDstScale, attributes.dst_scale);
  add_quantity(Add, argument::kDstZeroPoint, attributes.dst_zero_point);
}

double Epilogue::value(double sum, const Coordinates& position) const {
  for (const Step& step : steps_) {
    const double y = step.operand.at(position);
    if (step.kind != Select) {
      sum = apply_post_op(step.kind, step.alpha, step.beta, sum, y);
    } else if (step.condition.at(position) == 0) {
      sum = y;
    }
  }
  return sum;
}

Range Epilogue::range(double sum, double error, const Coordinates& position) const {
  if (!std::isfinite(sum)) return non_finite_range(sum, position);
  // An integer sum may become an f32 on its way out.
  if (!wide_ && !fits_f32(sum)) error += 0x1p-24 * std::abs(sum);
  Range x{sum - error, sum + error};
  for (const Step& step : steps_) {
    const double y = step.operand.at(position);
    if (step.kind == Select) {
      if (step.condition.at(position) == 0) x = {y, y};
    } else if (x.may_be_nan) {
      // Clamps and comparisons are free to drop a NaN.
      x = kAnything;
    } else {
      x = step_range(step, x, y);
    }
  }
  return x;
}

// Scales, the bias and residuals leave no doubt. Clamps and comparisons are free to drop a NaN.
Range Epilogue::non_finite_range(double sum, const Coordinates& position) const {
  const auto is_linear = [](const Step& step) {
    return step.kind == Add || step.kind == Sub || step.kind == Mul || step.kind == Div ||
           step.kind == PostOpKind::Sum;
  };
  if (!std::ranges::all_of(steps_, is_linear)) return kAnything;
  const double result = value(sum, position);
  return std::isnan(result) ? Range{kInfinity, -kInfinity, true} : Range{result, result};
}

Range Epilogue::step_range(const Step& step, const Range& x, double y) const {
  const Precision& precision = wide_ ? kDouble : kSingle;
  const PostOpKind kind = step.kind;
  const double alpha = step.alpha;
  const double beta = step.beta;
  Range result{kInfinity, -kInfinity};
  const auto include = [&](double at) {
    const double value = apply_post_op(kind, alpha, beta, at, y);
    if (std::isnan(value)) {
      result.may_be_nan = true;
      // relu(-inf) is 0 to a kernel that takes a maximum.
      if (std::isinf(at)) result = kAnything;
      return;
    }
    double slack = 0;
    if (!never_rounds(kind) && std::isfinite(value) &&
        !(x.low == x.high && is_exact(kind, alpha, beta, at, y, value))) {
      const double magnitude =
          std::abs(value) + (std::isfinite(at) ? inner_magnitude(kind, alpha, beta, at, y) : 0);
      slack =
          is_arithmetic(kind) ? precision.arithmetic * magnitude : precision.transcendental * (magnitude + 1);
      if (value != 0) slack += precision.smallest;
    }
    result.low = std::min(result.low, value - slack);
    result.high = std::max(result.high, value + slack);
  };

  // Every formula is monotonic between these points, but for the dip of a gated one.
  include(x.low);
  if (x.high != x.low) include(x.high);
  if (x.low <= 0 && 0 <= x.high) {
    include(0.0);
    include(-0.0);
  }
  if (x.low < y && y < x.high) include(y);
  if (kind == HardSwish) {
    for (const double turn : {-beta / alpha, -beta / alpha / 2, (1 - beta) / alpha}) {
      if (x.low < turn && turn < x.high) include(turn);
    }
  } else if (is_gated(kind) && x.low < x.high) {
    // Their second derivatives are below 2 max(1, |alpha|).
    const double sag = (x.high - x.low) * (x.high - x.low) * std::max(1.0, std::abs(alpha)) / 4;
    result = std::isfinite(sag) ? Range{result.low - sag, result.high + sag, result.may_be_nan} : kAnything;
  }
  if (result.low <= result.high) {
    for (double* bound : {&result.low, &result.high}) {
      if (std::abs(*bound) > precision.largest) *bound = std::copysign(kInfinity, *bound);
    }
  }
  return result;
}

}  // namespace convjit::reference
