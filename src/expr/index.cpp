// The algebra of Index and Bool expressions.
#include <algorithm>
#include <bit>
#include <numeric>

#include "expr/node.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace convjit {
namespace detail {
namespace {

// A sum under construction.
class Terms {
 public:
  Terms() = default;
  explicit Terms(const Expr& e) { add(e, 1); }

  void add(const Expr& e, int64_t factor) {
    if (factor == 0) return;
    if (e->op == Op::Constant || e->op == Op::Sum) {
      constant += factor * e->integer;
      for (size_t i = 0; i < e->operands.size(); i++) add(e->operands[i], factor * e->integers[i]);
      return;
    }
    size_t at = 0;
    while (at < terms.size() && terms[at]->hash <= e->hash) {
      if (terms[at] == e) {
        coefficients[at] += factor;
        return;
      }
      at++;
    }
    if (terms.empty()) {
      // Few sums have more, and growing one by one is most of what building them would cost.
      terms.reserve(6);
      coefficients.reserve(6);
    }
    terms.insert(terms.begin() + static_cast<ptrdiff_t>(at), e);
    coefficients.insert(coefficients.begin() + static_cast<ptrdiff_t>(at), factor);
  }

  Expr build() && {
    Range range{constant, constant};
    int64_t multiple = std::abs(constant);
    size_t kept = 0;
    for (size_t i = 0; i < terms.size(); i++) {
      if (coefficients[i] == 0) continue;
      const Range part = product(terms[i]->range, {coefficients[i], coefficients[i]});
      range = {bound_sum(range.min, part.min), bound_sum(range.max, part.max)};
      if (multiple != 1) multiple = std::gcd(multiple, multiple_product(coefficients[i], terms[i]->multiple));
      std::swap(terms[kept], terms[i]);
      coefficients[kept++] = coefficients[i];
    }
    if (kept == 0) return constant;
    if (kept == 1 && constant == 0 && coefficients[0] == 1) return terms[0];
    terms.resize(kept);
    coefficients.resize(kept);
    Node node;
    node.op = Op::Sum;
    node.integer = constant;
    node.range = range;
    node.multiple = multiple;
    node.operands = std::move(terms);
    node.integers = std::move(coefficients);
    return finish(std::move(node));
  }

  int64_t constant = 0;
  std::vector<Expr> terms;
  std::vector<int64_t> coefficients;
};

Expr combine(const Expr& a, int64_t a_factor, const Expr& b, int64_t b_factor) {
  Terms total;
  total.add(a, a_factor);
  total.add(b, b_factor);
  return std::move(total).build();
}

// e = factor * core + constant, where `core` has no constant term and no common factor.
struct Factored {
  Expr core;
  int64_t factor = 0;
  int64_t constant = 0;
};

Factored factor_out(const Expr& e) {
  if (e->op != Op::Sum) return {e, 1, 0};
  if (e->operands.size() == 1) return {e->operands[0], e->integers[0], e->integer};
  int64_t factor = 0;
  for (const int64_t c : e->integers) factor = std::gcd(factor, c);
  if (e->integers[0] < 0) factor = -factor;
  if (factor == 1 && e->integer == 0) return {e, 1, 0};
  Terms core(e);
  for (int64_t& c : core.coefficients) c /= factor;
  core.constant = 0;
  return {std::move(core).build(), factor, e->integer};
}

// Constants are multiplied out, so that neighbouring offsets share their product.
Expr multiply(const Expr& a, const Expr& b) {
  if (a->op == Op::Constant) return a->integer == 1 ? b : a->integer == 0 ? a : combine(b, a->integer, 0, 0);
  if (b->op == Op::Constant) return multiply(b, a);
  Factored x = factor_out(a);
  Factored y = factor_out(b);
  if (y.core->hash < x.core->hash) std::swap(x, y);
  Terms total;
  total.add(make_index(Op::Mul, {x.core, y.core}, product(x.core->range, y.core->range),
                       multiple_product(x.core->multiple, y.core->multiple)),
            x.factor * y.factor);
  total.add(x.core, x.factor * y.constant);
  total.add(y.core, y.factor * x.constant);
  total.constant += x.constant * y.constant;
  return std::move(total).build();
}

// e = divisor * quotient + rest, moving only whole terms.
struct Parts {
  Expr quotient;
  Expr rest;
};

Parts split_multiples(const Expr& e, int64_t divisor) {
  const Terms all(e);
  Terms quotient;
  Terms rest;
  quotient.constant = floor_div(all.constant, divisor);
  rest.constant = floor_mod(all.constant, divisor);
  for (size_t i = 0; i < all.terms.size(); i++) {
    const int64_t c = all.coefficients[i];
    c % divisor == 0 ? quotient.add(all.terms[i], c / divisor) : rest.add(all.terms[i], c);
  }
  return {std::move(quotient).build(), std::move(rest).build()};
}

Expr without_multiples(const Expr& e, int64_t divisor) {
  Terms rest(e);
  rest.constant = floor_mod(rest.constant, divisor);
  for (size_t i = 0; i < rest.terms.size(); i++) {
    if (multiple_product(rest.coefficients[i], rest.terms[i]->multiple) % divisor == 0)
      rest.coefficients[i] = 0;
  }
  return std::move(rest).build();
}

// The largest unit dividing `divisor` such that e = unit * high + low with low in [0, unit).
struct Digits {
  int64_t unit = 1;
  Expr high;
  Expr low;
};

Digits split_digits(const Expr& e, int64_t divisor) {
  Digits best;
  if (e->op != Op::Sum) return best;
  for (const int64_t c : e->integers) {
    const int64_t unit = std::gcd(c, divisor);
    if (unit <= best.unit) continue;
    const Parts parts = split_multiples(e, unit);
    if (parts.rest->range.min >= 0 && parts.rest->range.max < unit) best = {unit, parts.quotient, parts.rest};
  }
  return best;
}

// The part of `e` that can never carry it past a multiple of a divisor that varies, or 0. Pixels that lie in
// one vector then share their image.
Expr part_without_carry(const Expr& e, const Expr& divisor) {
  if (e->op != Op::Sum || divisor->op == Op::Constant) return 0;
  for (int64_t unit = power_of_two_in(divisor->multiple, kUnbounded); unit > 1; unit /= 2) {
    Expr low = without_multiples(e, unit);
    if (low->range.min >= 0 && low->range.max < unit && (e - low)->range.min >= 0) return low;
  }
  return 0;
}

Expr divide(const Expr& a, const Expr& b) {
  if (a->range.min >= 0 && a->range.max < b->range.min) return 0;
  if (b->op == Op::Constant) {
    const int64_t divisor = b->integer;
    if (divisor == 1) return a;
    if (a->op == Op::Div && a->operands[1]->op == Op::Constant) return a->operands[0] / (a->operands[1] * b);
    const Parts parts = split_multiples(a, divisor);
    if (parts.rest->range.min >= 0 && parts.quotient != 0) return parts.quotient + parts.rest / b;
    const Digits digits = split_digits(a, divisor);
    if (digits.unit > 1) return digits.high / (divisor / digits.unit);
    // A term can be a multiple without a factor that shows it.
    const Expr rest = without_multiples(a, divisor);
    if (rest != a && rest != 0 && rest->range.min >= 0 && (a - rest)->range.min >= 0)
      return (a - rest) / b + rest / b;
  }
  if (const Expr low = part_without_carry(a, b); low != 0) return (a - low) / b;
  const int64_t top = std::max<int64_t>(a->range.max, 0);
  const Range range{a->range.min > 0 ? a->range.min / std::max<int64_t>(b->range.max, 1) : 0,
                    top == kUnbounded ? top : top / std::max<int64_t>(b->range.min, 1)};
  const bool exact = b->op == Op::Constant && a->multiple > 0 && a->multiple % b->integer == 0;
  return make_index(Op::Div, {a, b}, range, exact ? a->multiple / b->integer : 1);
}

Expr remainder(const Expr& a, const Expr& b) {
  if (a->range.min >= 0 && a->range.max < b->range.min) return a;
  if (b->op == Op::Constant) {
    const int64_t divisor = b->integer;
    if (is_multiple(a, divisor)) return 0;
    if (a->op == Op::Mod && a->operands[1]->op == Op::Constant && is_multiple(a->operands[1], divisor)) {
      return a->operands[0] % b;
    }
    const Expr rest = without_multiples(a, divisor);
    if (rest->range.min >= 0 && rest != a) return rest % b;
    const Digits digits = split_digits(a, divisor);
    if (digits.unit > 1) return digits.high % (divisor / digits.unit) * digits.unit + digits.low;
  }
  if (const Expr low = part_without_carry(a, b); low != 0) return (a - low) % b + low;
  const int64_t multiple = std::gcd(a->multiple, b->multiple);
  const int64_t top = b->range.max == kUnbounded ? kUnbounded : b->range.max - multiple;
  return make_index(Op::Mod, {a, b}, {0, std::min(std::max<int64_t>(a->range.max, 0), top)}, multiple);
}

Expr extreme(Op op, const Expr& a, const Expr& b) {
  const Range gap = (b - a)->range;
  if (gap.min >= 0) return op == Op::Min ? a : b;
  if (gap.max <= 0) return op == Op::Min ? b : a;
  const Range range{fold(op, a->range.min, b->range.min), fold(op, a->range.max, b->range.max)};
  return make_index(op, {a, b}, range, std::gcd(a->multiple, b->multiple));
}

Expr bitwise(Op op, const Expr& a, const Expr& b) {
  if (a == 0 || b == 0) return op == Op::And ? Expr(0) : a + b;
  Range range;
  if (a->range.min >= 0 && b->range.min >= 0) {
    const auto larger = static_cast<uint64_t>(std::max(a->range.max, b->range.max));
    const auto all_ones = static_cast<int64_t>(std::min<uint64_t>(std::bit_ceil(larger + 1) - 1, kUnbounded));
    range = {0, op == Op::And ? std::min(a->range.max, b->range.max) : all_ones};
  }
  return make_index(op, {a, b}, range, power_of_two_in(a->multiple | b->multiple, kUnbounded));
}

// Whether `e` is a remainder by `divisor`, and perhaps a part without carry.
bool is_remainder(const Expr& e, const Expr& divisor) {
  const auto is_plain = [&](const Expr& term) { return term->op == Op::Mod && term->operands[1] == divisor; };
  if (e->op != Op::Sum) return is_plain(e);
  return std::ranges::any_of(e->operands, [&](const Expr& term) {
    return is_plain(term) && (e - term)->range.max < term->multiple;
  });
}

Expr compare(Op op, const Expr& a, const Expr& b) {
  if (op == Op::Less && is_remainder(a, b)) return boolean(true);
  const int64_t least = op == Op::Less ? 1 : 0;
  if (op != Op::Equal && bound_sum(a->range.max, least) <= b->range.min && a->range.max < kUnbounded)
    return boolean(true);
  const Expr gap = b - a;
  if (op == Op::Equal ? gap == 0 : gap->range.min >= least) return boolean(true);
  if (gap->range.max < least || (op == Op::Equal && gap->range.min > 0)) return boolean(false);
  return make(op, {Scalar::Bool}, {a, b});
}

Expr in_bounds(const Expr& index, const Expr& extent) {
  if (index->range.max < 0 || is_true(extent <= index)) return boolean(false);
  if (index->range.min >= 0 && is_true(index < extent)) return boolean(true);
  // Neighbours between two multiples of a common divisor share one test.
  const int64_t offset = constant_term(index);
  const int64_t slack =
      offset == 0
          ? 0
          : floor_mod(offset, std::max<int64_t>(std::gcd((index - offset)->multiple, extent->multiple), 1));
  return make(Op::Within, {Scalar::Bool}, {index - slack, extent});
}

}  // namespace

int64_t fold(Op op, int64_t a, int64_t b) {
  // An empty tensor gives a divisor of 0, and then no thread divides.
  const auto divisor = [&] { return static_cast<uint64_t>(std::clamp<int64_t>(a, 1, int64_t{1} << 31)); };
  switch (op) {
    case Op::DivisionShift: return static_cast<int64_t>(std::bit_width(divisor() - 1));
    case Op::DivisionMagic:
      return static_cast<int32_t>(((std::bit_ceil(divisor()) - divisor()) << 32) / divisor() + 1);
    case Op::Mul: return a * b;
    case Op::Div: return b > 0 ? floor_div(a, b) : 0;
    case Op::Mod: return b > 0 ? floor_mod(a, b) : 0;
    case Op::MulHigh:
      return static_cast<int64_t>(uint64_t{static_cast<uint32_t>(a)} * static_cast<uint32_t>(b) >> 32);
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::ShiftLeft: return static_cast<int64_t>(static_cast<uint64_t>(a) << (b & 63));
    case Op::ShiftRight: return static_cast<int64_t>(static_cast<uint64_t>(a) >> (b & 63));
    case Op::Less: return a < b ? 1 : 0;
    case Op::LessEqual: return a <= b ? 1 : 0;
    case Op::Equal: return a == b ? 1 : 0;
    case Op::Within: return 0 <= a && a < b ? 1 : 0;
    default: fail_internal("operation {} has no integer value", static_cast<int>(op));
  }
}

Expr index_operation(Op op, const Expr& a, const Expr& b) {
  if (op == Op::Sub && a.get() == b.get()) return 0;
  if (op == Op::Add) return a == 0 ? b : b == 0 ? a : combine(a, 1, b, 1);
  if (op == Op::Sub) return b == 0 ? a : combine(a, 1, b, -1);
  if (a->op == Op::Constant && b->op == Op::Constant) {
    const int64_t value = fold(op, a->integer, b->integer);
    return op >= Op::Less ? boolean(value != 0) : Expr(value);
  }
  switch (op) {
    case Op::Mul: return multiply(a, b);
    case Op::Div: return divide(a, b);
    case Op::Mod: return remainder(a, b);
    case Op::Min:
    case Op::Max: return extreme(op, a, b);
    case Op::And:
    case Op::Or:
    case Op::Xor: return bitwise(op, a, b);
    case Op::MulHigh: return make_index(op, {a, b}, {0, (int64_t{1} << 32) - 1});
    case Op::ShiftLeft: return b == 0 ? a : make_index(op, {a, b}, {});
    case Op::ShiftRight:
      return b == 0 ? a : make_index(op, {a, b}, {0, a->range.min >= 0 ? a->range.max : kUnbounded});
    case Op::Within: return in_bounds(a, b);
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal: return compare(op, a, b);
    default: fail_internal("operation {} does not take indices", static_cast<int>(op));
  }
}

Expr logical_operation(Op op, const Expr& a, const Expr& b) {
  if (a->op == Op::Constant && b->op == Op::Constant) {
    return constant(a->type, static_cast<double>(fold(op, a->integer, b->integer)));
  }
  if (a->op == Op::Constant) return logical_operation(op, b, a);
  if (is_false(b)) return op == Op::And ? b : a;
  if (is_true(b) && op != Op::Xor) return op == Op::And ? a : b;
  if (a == b && op != Op::Xor) return a;
  if (is_true(b) && a->op == Op::Xor && is_true(a->operands[1])) return a->operands[0];
  return make(op, a->type, {a, b});
}

}  // namespace detail

Expr sum(int64_t constant, std::span<const int64_t> coefficients, std::span<const Expr> terms) {
  detail::Terms total;
  total.constant = constant;
  for (size_t i = 0; i < terms.size(); i++) total.add(terms[i], coefficients[i]);
  return std::move(total).build();
}

}  // namespace convjit
