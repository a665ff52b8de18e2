#include "gemm/terms.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "expr/functions.h"
#include "support/error.h"

namespace convjit {
namespace {

using formula::Function;
using functions::number;

// Approximate instructions err by far less than a result of 16 bits rounds.
bool has_narrow_outputs(const CompleteFormula& formula) {
  const std::vector<formula::Dependence> made_of = formula::dependences(formula.graph);
  int widest = 0;
  for (const CompleteFormula::Output& output : formula.outputs) {
    if (made_of[output.term].on_element) widest = std::max(widest, bits(output.tensor.format.type));
  }
  return widest > 0 && widest <= 16;
}

// A size variable that holds these bits. They are the same for all of its bucket, whatever their value.
Expr word_argument(std::string name, uint32_t word) {
  return cast(Scalar::S32,
              size_variable(std::move(name), static_cast<int32_t>(word), {INT32_MIN, INT32_MAX}, 1, 0));
}

}  // namespace

TermValues::TermValues(const CompleteFormula& formula, std::string owner, Scalar real, Supply supply)
    : graph_(formula.graph),
      owner_(std::move(owner)),
      real_(real),
      supply_(std::move(supply)),
      quick_(real == Scalar::F32 && has_narrow_outputs(formula)),
      values_(graph_.terms.size()) {}

Expr TermValues::operator()(int term) {
  const Expr& value = held(term);
  if (value->type.scalar != Scalar::Bool) return value;
  return select(value, constant({real_}, 1), constant({real_}, 0));
}

const Expr& TermValues::held(int term) {
  if (!values_[term].defined()) {
    const Expr given = supply_(term);
    values_[term] = given.defined() ? cast(real_, given) : compute(term);
  }
  return values_[term];
}

Expr TermValues::run_time_number(int term) const {
  const double value = graph_.terms[term].number;
  const std::string name = format("{}_number{}", owner_, term);
  if (real_ == Scalar::F32) return bitcast(real_, word_argument(name, encode(real_, value)));
  const auto pattern = std::bit_cast<uint64_t>(value);
  return bitcast(
      real_,
      shuffle({word_argument(name + "_low", pattern), word_argument(name + "_high", pattern >> 32)}, {0, 1}));
}

Expr TermValues::logistic(const Expr& x) const {
  return quick_ ? apply(Op::QuickLogistic, {x}) : functions::logistic(x);
}

Expr TermValues::compute(int number) {
  const formula::Term& term = graph_.terms[number];
  if (term.function == Function::Number) return run_time_number(number);
  if (term.function == Function::Constant) return constant({real_}, term.number);
  if (term.function != Function::Where)
    return formula::arity(term.function) == 2 ? binary(term) : unary(term);
  const Expr condition = held(term.operands[0]);
  const Expr first = (*this)(term.operands[1]);
  const Expr second = (*this)(term.operands[2]);
  if (condition->type.scalar == Scalar::Bool) return select(condition, first, second);
  return select(equal(condition, constant({real_}, 0)), second, first);
}

Expr TermValues::unary(const formula::Term& term) {
  using enum Function;
  ensure(formula::arity(term.function) == 1, "a leaf of a formula has no value");
  const Expr x = (*this)(term.operands[0]);
  const Expr zero = number(x, 0);
  switch (term.function) {
    case Neg: return x * number(x, -1);
    case Abs: return functions::abs(x);
    case Square: return x * x;
    case Sqrt: return apply(Op::Sqrt, {x});
    case Rsqrt: return number(x, 1) / apply(Op::Sqrt, {x});
    case Round: return apply(Op::Round, {x});
    case Floor: return functions::floor(x);
    case Exp: return quick_ ? apply(Op::QuickExp, {x}) : functions::exp(x);
    case Log: return functions::log(x);
    case Tanh: return functions::tanh(x);
    case Sigmoid: return logistic(x);
    case Softplus: return functions::softplus(x);
    case Erf: return quick_ ? functions::quick_erf(x) : functions::erf(x);
    case Sin: return functions::sin(x);
    case Cos: return functions::cos(x);
    case Relu: return select(x < zero, zero, x);
    case Elu: return select(x < zero, functions::expm1_negative(x), x);
    case Silu: return x * logistic(x);
    case Mish: return x * functions::tanh_of_softplus(x);
    case Gelu: return x * functions::normal_distribution(x);
    case GeluTanh: {
      // (1 + tanh z) / 2 is the logistic function of 2z.
      const double slope = 2 * std::sqrt(2 / std::numbers::pi);
      return x * logistic(x * fma(x * x, number(x, 0.044715 * slope), number(x, slope)));
    }
    case Pow: return functions::pow(x, term.number);
    case Cast: return cast(real_, cast(term.type, x));
    default: fail_internal("{} has no pointwise value", name(term.function));
  }
}

Expr TermValues::binary(const formula::Term& term) {
  using enum Function;
  const Expr a = (*this)(term.operands[0]);
  const Expr b = (*this)(term.operands[1]);
  const auto is = [&](int side, Function function) {
    return graph_.terms[term.operands[side]].function == function;
  };
  // A comparison with a NaN in `a` fails, and so keeps it. One in `b` needs a test of its own.
  const auto or_nan = [&](const Expr& test) {
    return is(1, Number) || is(1, Constant) ? test : test | functions::is_nan(b);
  };
  switch (term.function) {
    case Add:
      if (is(0, Mul) && a->op == Op::Mul) return fma(a->operands[0], a->operands[1], b);
      return is(1, Mul) && b->op == Op::Mul ? fma(b->operands[0], b->operands[1], a) : a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return a / b;
    case Less: return a < b;
    case LessEqual: return a <= b;
    case Equal: return equal(a, b);
    case NotEqual: return !equal(a, b);
    case Minimum: return select(or_nan(b < a), b, a);
    default: return select(or_nan(a < b), b, a);
  }
}

}  // namespace convjit
