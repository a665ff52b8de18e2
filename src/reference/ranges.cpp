#include "reference/ranges.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "support/error.h"

namespace convjit::reference {
namespace {

using formula::Function;
using enum formula::Function;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr Range kNothing{kInfinity, -kInfinity};

// What one step may be off by, relative to its result.
struct Limits {
  double roundoff;
  double transcendental;
  double smallest;
  double largest;
  double largest_angle;  // that sin and cos are accurate for
};

constexpr Limits kSingle{0x1p-24, 1e-5, std::numeric_limits<float>::min(), std::numeric_limits<float>::max(),
                         1e6};
constexpr Limits kDouble{0x1p-53, 1e-12, std::numeric_limits<double>::min(),
                         std::numeric_limits<double>::max(), 1e14};

const Limits& limits_of(Precision precision) { return precision == Precision::Double ? kDouble : kSingle; }

bool fits_f32(double value) { return value == static_cast<float>(value); }
double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double exact(const formula::Term& term, double x, double y) {
  switch (term.function) {
    case Neg: return -x;
    case Abs: return std::abs(x);
    case Square: return x * x;
    case Sqrt: return std::sqrt(x);
    case Rsqrt: return 1 / std::sqrt(x);
    case Round: return std::rint(x);
    case Floor: return std::floor(x);
    case Exp: return std::exp(x);
    case Log: return std::log(x);
    case Tanh: return std::tanh(x);
    case Sigmoid: return logistic(x);
    case Softplus: return softplus(x);
    case Erf: return std::erf(x);
    case Sin: return std::sin(x);
    case Cos: return std::cos(x);
    case Relu: return x < 0 ? 0 : x;
    case Elu: return x < 0 ? std::expm1(x) : x;
    case Silu: return x * logistic(x);
    case Mish: return x * std::tanh(softplus(x));
    case Gelu: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case GeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Pow: return std::pow(x, term.number);
    case Add: return x + y;
    case Sub: return x - y;
    case Mul: return x * y;
    case Div: return x / y;
    case Less: return x < y ? 1 : 0;
    case LessEqual: return x <= y ? 1 : 0;
    case Equal: return x == y ? 1 : 0;
    case NotEqual: return x != y ? 1 : 0;
    case Minimum: return std::isnan(y) ? y : std::min(x, y);
    case Maximum: return std::isnan(y) ? y : std::max(x, y);
    default: fail_internal("{} is not a function of numbers", name(term.function));
  }
}

bool is_arithmetic(Function function) {
  return function == Square || function == Sqrt || (function >= Add && function <= Div);
}

bool never_rounds(Function function) {
  return function == Neg || function == Abs || function == Round || function == Floor || function == Relu ||
         function >= Less;
}

double slack_of(Function function, double x, double value, const Limits& limits) {
  if (never_rounds(function) || (function == Elu && x >= 0) || !std::isfinite(value)) return 0;
  // Rounding is monotonic, so it cannot cross a number that the type holds.
  if (is_arithmetic(function))
    return fits_f32(value) ? 0 : 4 * limits.roundoff * std::abs(value) + limits.smallest;
  // The formulas of these cancel, or their relative errors grow where they are small.
  const bool absolute = function == Log || function == Sin || function == Cos || function == Gelu ||
                        function == GeluTanh || function == Pow;
  return limits.transcendental * (std::abs(value) + (absolute ? 1 : 0)) + 0x1p20 * limits.smallest;
}

// The points between which a function is monotonic in one operand.
class TurningPoints {
 public:
  TurningPoints(Function function, const Range& x, const Range& other) {
    if (x.may_be_nan) add(kNan);
    if (x.low > x.high) return;
    add(x.low);
    if (x.low <= 0 && 0 <= x.high) {
      add(0.0);
      add(-0.0);
    }
    if (x.low == x.high) return;
    add(x.high);
    const auto add_inner = [&](double point) {
      if (x.low < point && point < x.high) add(point);
    };
    if (function == Equal || function == NotEqual) add_inner(other.low);
    if (function == Silu) add_inner(-1.2784645427610738);
    if (function == Mish) add_inner(-1.1924312145154952);
    if (function == Gelu) add_inner(-0.7517915246935645);
    if (function == GeluTanh) add_inner(-0.7524614220710163);
    for (int turn = 0; (function == Sin || function == Cos) && turn < 4; turn++)
      add_inner((std::ceil(x.low / (std::numbers::pi / 2)) + turn) * (std::numbers::pi / 2));
  }

  std::span<const double> all() const { return std::span(points_).first(count_); }

 private:
  void add(double point) { points_.at(count_++) = point; }

  std::array<double, 9> points_{};
  size_t count_ = 0;
};

Range join(const Range& a, const Range& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), a.may_be_nan || b.may_be_nan};
}

// A bound past the largest number may have become infinite, or may not, inside a fused multiply-add.
Range with_overflow(Range range, const Limits& limits) {
  if (range.low > range.high) return range;
  if (range.high > limits.largest) range.high = kInfinity;
  if (range.low < -limits.largest) range.low = -kInfinity;
  return range;
}

Range where(const Range& condition, const Range& if_true, const Range& if_false) {
  const bool may_fail = condition.low <= 0 && 0 <= condition.high;
  const bool may_hold = condition.may_be_nan || condition.low < 0 || condition.high > 0;
  return join(may_hold ? if_true : kNothing, may_fail ? if_false : kNothing);
}

// The sum of values that are not all finite.
Range unbounded_sum(std::span<const Range> values) {
  double total = 0;
  for (const Range& value : values) {
    if (value.low > value.high) return Range::of(kNan);
    total += value.is_finite() ? 0 : value.low == value.high && !value.may_be_nan ? value.low : kNan;
  }
  return std::isnan(total) ? kAnything : Range::of(total);
}

}  // namespace

Range Range::of(double value) {
  return std::isnan(value) ? Range{kInfinity, -kInfinity, true} : Range{value, value};
}
bool Range::is_finite() const { return !may_be_nan && std::isfinite(low) && std::isfinite(high); }
bool Range::holds(double value) const {
  return std::isnan(value) ? may_be_nan : low <= value && value <= high;
}
double Range::middle() const { return low > high ? kNan : low == high ? low : low / 2 + high / 2; }

double sum_roundings(double terms, bool repeats) {
  constexpr double kLongestChain = 2048;
  return 8 + 2 * std::sqrt(terms) + (repeats ? std::min(terms, kLongestChain) / 2 : 0);
}

Range enter(double value, double error, Precision precision) {
  if (!std::isfinite(value) || precision == Precision::Exact) return Range::of(value);
  if (precision == Precision::Single && !fits_f32(value)) error += kSingle.roundoff * std::abs(value);
  return with_overflow({value - error, value + error}, limits_of(precision));
}

// Conversion is monotonic, so the stored value lies between the converted ends.
Range stored_range(Range range, Scalar type) {
  const auto stored = [&](double value) { return decode(type, encode(type, value)); };
  if (range.low <= range.high) range = {stored(range.low), stored(range.high), range.may_be_nan};
  if (!range.may_be_nan || std::isnan(stored(kNan))) return range;
  return join({range.low, range.high}, join(Range::of(stored(kNan)), Range::of(stored(-kNan))));
}

Range apply_term(const formula::Term& term, std::span<const Range> operands, Precision precision) {
  const Function function = term.function;
  const Range& x = operands[0];
  const Range& y = operands.back();
  if (function == Where) return where(x, operands[1], y);
  if (function == Cast) {
    const Range stored = stored_range(x, term.type);
    return term.type == Scalar::S32 ? join(enter(stored.low, 0, precision), enter(stored.high, 0, precision))
                                    : stored;
  }
  if (precision == Precision::Exact) return Range::of(exact(term, x.middle(), y.middle()));
  const Limits& limits = limits_of(precision);
  if ((function == Sin || function == Cos) && x.low <= x.high &&
      std::max(-x.low, x.high) > limits.largest_angle)
    return {-1.001, 1.001, !x.is_finite()};
  Range result = kNothing;
  const TurningPoints firsts(function, x, y);
  const TurningPoints seconds(function, operands.size() == 2 ? y : Range{1, 1}, x);
  for (const double first : firsts.all()) {
    for (const double second : seconds.all()) {
      const double value = exact(term, first, second);
      // An activation of -inf is NaN by its definition, and 0 by its limit.
      if (std::isnan(value) && std::isinf(first) && function >= Silu && function <= GeluTanh)
        return kAnything;
      const double slack = slack_of(function, first, value, limits);
      result = join(result, std::isnan(value) ? Range::of(value) : Range{value - slack, value + slack});
    }
  }
  return with_overflow(result, limits);
}

Range reduce(Function function, std::span<const Range> values, Precision precision) {
  const auto count = static_cast<double>(values.size());
  if (values.empty()) return Range::of(function == Sum ? 0 : kNan);
  if (!std::ranges::all_of(values, &Range::is_finite)) {
    const Range sum = unbounded_sum(values);
    return function != Var || sum.may_be_nan ? sum : Range::of(kNan);
  }
  long double sum = 0;
  double magnitude = 0;
  double radius = 0;
  for (const Range& value : values) {
    sum += value.middle();
    magnitude += std::max(-value.low, value.high);
    radius += (value.high - value.low) / 2;
  }
  const Limits& limits = limits_of(precision);
  if (magnitude > limits.largest) return kAnything;
  const double rounding =
      precision == Precision::Exact ? 0 : (4 + sum_roundings(count, true)) * limits.roundoff;
  const auto mean = static_cast<double>(sum / count);
  if (function == Sum) return enter(static_cast<double>(sum), radius + rounding * magnitude, precision);
  if (function == Mean)
    return enter(mean, (radius + rounding * magnitude) / count + limits.smallest, precision);
  long double squares = 0;
  double radii = 0;
  for (const Range& value : values) {
    squares += std::pow(value.middle() - mean, 2);
    radii += std::pow((value.high - value.low) / 2, 2);
  }
  if (squares > limits.largest / 1024) return kAnything;
  const auto variance = static_cast<double>(squares / count);
  // The deviation moves by no more than the values do. A mean that is off by a little adds that little's
  // square.
  const double moved = std::sqrt(radii / count);
  const double error = 2 * std::sqrt(variance) * moved + moved * moved +
                       (precision == Precision::Exact ? 0 : 4 * rounding + 512 * limits.roundoff) * variance +
                       std::pow(rounding * magnitude / count, 2) + limits.smallest;
  const Range range = enter(variance, error, precision);
  return {std::max(range.low, 0.0), range.high};
}

}  // namespace convjit::reference
