#include "expr/functions.h"

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <unordered_map>

#include "expr/node.h"

namespace convjit::functions {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int kMantissaBits = 23;  // of an F32, the only float whose bits the IR can reach lane by lane
constexpr int kBias = 127;

bool is_wide(const Expr& x) { return x->type.scalar == Scalar::F64; }
Expr word(const Expr& like, int64_t value) {
  return constant({Scalar::S32, like->type.lanes}, static_cast<double>(value));
}
Expr negated(const Expr& x) { return x * number(x, -1); }
Expr is_negative(const Expr& x) { return x < number(x, 0); }

// Unlike max() and min(), these keep NaN.
Expr at_least(const Expr& x, double low) { return select(x < number(x, low), number(x, low), x); }
Expr at_most(const Expr& x, double high) { return select(number(x, high) < x, number(x, high), x); }

// The lowest power comes first.
Expr polynomial(const Expr& x, const std::vector<double>& coefficients) {
  Expr value = number(x, coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) value = fma(value, x, number(x, coefficients[i]));
  return value;
}

// The whole number nearest to x * factor. Adding a number whose last place is 1 costs a GPU less than Round.
Expr nearest_whole(const Expr& x, double factor) {
  const Expr anchor = number(x, is_wide(x) ? 0x1.8p52 : 0x1.8p23);
  return fma(x, number(x, factor), anchor) - anchor;
}

// 2^n for a whole n from -126 to 127, and 0 for -127.
Expr small_power_of_two(const Expr& n) {
  const Expr narrow = cast(Scalar::F32, n);
  const Expr field = bitcast(Scalar::S32, narrow + number(narrow, 0x1.8p23 + kBias));
  return cast(n->type.scalar, bitcast(Scalar::F32, field << word(n, kMantissaBits)));
}

// 2^n for a whole n up to the type's largest exponent. Far enough below the smallest it is 0.
Expr power_of_two(const Expr& n) {
  if (!is_wide(n)) return small_power_of_two(n);
  const Expr sixteenths = nearest_whole(n, 1.0 / 16);
  Expr root = small_power_of_two(sixteenths);
  for (int i = 0; i < 3; i++) root = root * root;
  return small_power_of_two(fma(sixteenths, number(n, -16), n)) * root * root;
}

// e^x is 2^exponent * (1 + excess).
struct Exponential {
  Expr exponent;
  Expr excess;
};

Exponential split_exponential(const Expr& x) {
  // The logarithm of 2 in two parts, of which the first has exact multiples.
  const double high = is_wide(x) ? 0x1.62e42feep-1 : 0x1.62e4p-1;
  const double low = is_wide(x) ? 0x1.a39ef35793c76p-33 : std::numbers::ln2 - high;
  const Expr exponent = nearest_whole(x, std::numbers::log2e);
  const Expr rest = fma(exponent, number(x, -low), fma(exponent, number(x, -high), x));
  std::vector<double> series{1};
  for (int power = 2; power <= (is_wide(x) ? 13 : 6); power++) series.push_back(series.back() / power);
  return {exponent, rest * polynomial(rest, series)};
}

// The power of two of a number this low is 0.
Expr above_underflow(const Expr& x) { return at_least(x, is_wide(x) ? -760 : -88); }

Expr exp_negative(const Expr& x) {
  const auto [exponent, excess] = split_exponential(above_underflow(x));
  const Expr scale = power_of_two(exponent);
  return fma(scale, excess, scale);
}

// log((1 + s) / (1 - s)), for |s| up to `largest`.
Expr log_of_ratio(const Expr& s, double largest) {
  std::vector<double> series;
  for (double term = 1; term > (is_wide(s) ? 0x1p-50 : 0x1p-22); term *= largest * largest)
    series.push_back(2 / (2 * static_cast<double>(series.size()) + 1));
  return s * polynomial(s * s, series);
}

Expr whole_power(const Expr& x, int64_t exponent) {
  if (exponent == 1) return x;
  const Expr root = whole_power(x, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * x;
}

// sin(x + pi * shift), where `shift` is 0 or 1/2. The argument is k * pi plus a rest within about pi/2 of 0.
Expr shifted_sine(const Expr& x, double shift) {
  const double high = is_wide(x) ? std::numbers::pi : static_cast<float>(std::numbers::pi);
  const double low = is_wide(x) ? 0x1.1a62633145c07p-53 : std::numbers::pi - high;
  const Expr k = shift == 0 ? nearest_whole(x, std::numbers::inv_pi)
                            : nearest_whole(fma(x, number(x, std::numbers::inv_pi), number(x, shift)), 1);
  const Expr turns = shift == 0 ? k : k - number(x, shift);
  const Expr rest = at_most(at_least(fma(turns, number(x, -low), fma(turns, number(x, -high), x)), -2), 2);
  std::vector<double> series{1};
  for (int power = 3; power <= (is_wide(x) ? 23 : 13); power += 2)
    series.push_back(-series.back() / (power * (power - 1)));
  const Expr value = rest * polynomial(rest * rest, series);
  return select(equal(nearest_whole(k, 0.5) * number(x, 2), k), value, negated(value));
}

class ExactFunctions {
 public:
  Expr operator()(const Expr& e) {
    if (const auto found = done_.find(e.get()); found != done_.end()) return found->second;
    std::vector<Expr> operands = detail::changed_operands(e, *this);
    const Expr same = operands.empty() ? e : rebuild(e, std::move(operands));
    if (e->op == Op::QuickExp) return done_[e.get()] = exp(same->operands[0]);
    return done_[e.get()] = e->op == Op::QuickLogistic ? logistic(same->operands[0]) : same;
  }

 private:
  std::unordered_map<const Node*, Expr> done_;
};

}  // namespace

Expr number(const Expr& like, double value) { return constant(like->type, value); }

Expr abs(const Expr& x) { return apply(Op::Abs, {x}); }

Expr is_nan(const Expr& x) { return !equal(x, x); }

// It adds half of tf32's last place to the magnitude, or a little less if that place is even. Doing so in
// floats keeps Inf and NaN as they are, which a carry into an integer's exponent would not.
Expr round_for_tf32(const Expr& x) {
  const Expr bits = bitcast(Scalar::S32, x);
  const Expr leading_one = bitcast(Scalar::F32, bits & word(x, -(1 << kMantissaBits)));
  const Expr even = equal(bits & word(x, 1 << 13), word(x, 0));
  return fma(leading_one, select(even, number(x, 0x1p-11 - 0x1p-23), number(x, 0x1p-11)), x);
}

Expr floor(const Expr& x) {
  const Expr nearest = apply(Op::Round, {x});
  return select(x < nearest, nearest - number(x, 1), nearest);
}

Expr exp(const Expr& x) {
  const auto [exponent, excess] =
      split_exponential(at_most(at_least(x, is_wide(x) ? -750 : -105), is_wide(x) ? 710 : 89));
  // Each half of the exponent stays in range, so only the last product overflows or underflows.
  const Expr half = nearest_whole(exponent, 0.5);
  const Expr scale = power_of_two(half);
  return fma(scale, excess, scale) * power_of_two(exponent - half);
}

Expr expm1_negative(const Expr& x) {
  const auto [exponent, excess] = split_exponential(at_least(x, -64));
  const Expr scale = small_power_of_two(exponent);
  return fma(scale, excess, scale - number(x, 1));
}

Expr log(const Expr& x) {
  // First into the normal range of an F32, whose exponent field then brings it between sqrt(1/2) and sqrt(2).
  Expr scaled = x;
  Expr exponent = number(x, 0);
  for (int shift = is_wide(x) ? 512 : 64; shift >= 64; shift /= 2) {
    const Expr up = number(x, std::ldexp(1.0, shift));
    const Expr down = number(x, std::ldexp(1.0, -shift));
    const Expr small = scaled < down;
    const Expr large = up < scaled;
    exponent = exponent + select(small, number(x, -shift), select(large, number(x, shift), number(x, 0)));
    scaled = scaled * select(small, up, select(large, down, number(x, 1)));
  }
  constexpr int32_t kToBoundary =
      std::bit_cast<int32_t>(1.0F) - std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const Expr field =
      (bitcast(Scalar::S32, cast(Scalar::F32, scaled)) + word(x, kToBoundary)) >> word(x, kMantissaBits);
  const Expr rest = cast(x->type.scalar, field - word(x, kBias));
  const Expr mantissa = scaled * small_power_of_two(negated(rest));
  const Expr ratio = (mantissa - number(x, 1)) / (mantissa + number(x, 1));
  const Expr value = fma(exponent + rest, number(x, std::numbers::ln2), log_of_ratio(ratio, 0.1716));
  return select(number(x, 0) < x, select(x < number(x, kInfinity), value, x),
                select(equal(x, number(x, 0)), number(x, -kInfinity), number(x, kNan)));
}

Expr pow(const Expr& x, double exponent) {
  constexpr double kMostMultiplied = 16;
  if (!is_wide(x)) exponent = static_cast<float>(exponent);
  if (exponent == 0) return number(x, 1);
  const bool whole = exponent == std::rint(exponent);
  if (whole && std::abs(exponent) <= kMostMultiplied)
    return whole_power(exponent < 0 ? number(x, 1) / x : x, static_cast<int64_t>(std::abs(exponent)));
  const Expr magnitude = exponent == 0.5 ? apply(Op::Sqrt, {abs(x)}) : exp(log(abs(x)) * number(x, exponent));
  if (!whole) return select(is_negative(x) & (number(x, -kInfinity) < x), number(x, kNan), magnitude);
  if (std::fmod(exponent, 2) == 0) return magnitude;
  return select(bitcast(Scalar::S32, cast(Scalar::F32, x)) < word(x, 0), negated(magnitude), magnitude);
}

Expr tanh(const Expr& x) {
  const Expr below_one = expm1_negative(abs(x) * number(x, -2));
  const Expr magnitude = abs(below_one / (below_one + number(x, 2)));
  return select(is_negative(x), negated(magnitude), magnitude);
}

// These three use e^-|x|, which cannot overflow.
Expr logistic(const Expr& x) {
  const Expr decay = exp_negative(negated(abs(x)));
  return select(is_negative(x), decay, number(x, 1)) / (decay + number(x, 1));
}

Expr softplus(const Expr& x) {
  const Expr decay = exp_negative(negated(abs(x)));
  return at_least(x, 0) + log_of_ratio(decay / (decay + number(x, 2)), 1.0 / 3);
}

// With y = e^x this is y(y + 2) / (y(y + 2) + 2). For a positive x, both are divided by y^2.
Expr tanh_of_softplus(const Expr& x) {
  const Expr decay = exp_negative(negated(abs(x)));
  const Expr two = number(x, 2);
  const Expr top = select(is_negative(x), decay * (decay + two), fma(decay, two, number(x, 1)));
  return top / fma(select(is_negative(x), number(x, 1), decay * decay), two, top);
}

// The tail beyond |x| is e^(-x^2 / 2) * t * P(2t - 1) with t = 4 / (4 + |x|). P is a Chebyshev fit over the x
// whose tail does not underflow, with errors of 1.4e-8 and 2.2e-17.
Expr normal_distribution(const Expr& x) {
  const std::vector<double> single{0.188821287,     0.151974294,     0.0967839241,
                                   0.04662739,      0.0151066164,    0.00190082035,
                                   -0.000914179641, -0.000415364684, 0.000115205849};
  const std::vector<double> wide{
      0.18882128260393788,    0.15197416049297274,    0.09678435018555112,     0.0466304644899434,
      0.01509914372284383,    0.0018850472407764675,  -0.0008699230936025637,  -0.0004077046013979807,
      3.3336090869307535e-05, 5.777363087424801e-05,  -4.771044063780186e-07,  -8.785682185583872e-06,
      1.7915387047869368e-07, 1.4785950202586915e-06, -1.5693555854244134e-07, -2.5272891055186513e-07,
      6.635897864914938e-08,  3.587518516939577e-08,  -1.8871021986326752e-08, -1.818954841419871e-09,
      2.944623145408513e-09,  -5.494082731493367e-10};
  const Expr t = number(x, 1) / fma(abs(x), number(x, 0.25), number(x, 1));
  const Expr tail = exp_negative(x * x * number(x, -0.5)) * t *
                    polynomial(fma(t, number(x, 2), number(x, -1)), is_wide(x) ? wide : single);
  return select(is_negative(x), tail, number(x, 1) - tail);
}

// Near 0 the distribution's 1/2 would cancel, so a series serves there.
Expr erf(const Expr& x) {
  std::vector<double> series;
  double term = 2 * std::numbers::inv_sqrtpi;
  for (int n = 0; n < (is_wide(x) ? 13 : 6); term /= -++n) series.push_back(term / (2 * n + 1));
  const Expr far = fma(normal_distribution(x * number(x, std::numbers::sqrt2)), number(x, 2), number(x, -1));
  return select(abs(x) < number(x, 0.5), x * polynomial(x * x, series), far);
}

// 1 - erf(a) is e^(a * P(a)), where P is a minimax fit that leaves a relative error of 7e-7 in erf. Near 0
// the subtraction would cancel, so two terms of the series serve there.
Expr quick_erf(const Expr& x) {
  const Expr a = abs(x);
  const Expr exponent =
      a * polynomial(a, {-1.12837998, -0.636570074, -0.103235227, 0.0206538895, -0.00207673788});
  const Expr far = number(x, 1) - apply(Op::QuickExp, {exponent});
  const double slope = 2 * std::numbers::inv_sqrtpi;
  return select(a < number(x, 0.0625), x * polynomial(x * x, {slope, -slope / 3}),
                select(is_negative(x), negated(far), far));
}

Expr sin(const Expr& x) { return shifted_sine(x, 0); }
Expr cos(const Expr& x) { return shifted_sine(x, 0.5); }

Expr without_quick_functions(const Expr& e) { return ExactFunctions()(e); }

}  // namespace convjit::functions
