#include "backend/cpu/values.h"

#include "backend/cpu/casts.h"
#include "backend/cpu/shuffles.h"
#include "support/error.h"

namespace convjit::cpu {

void Values::define(const Expr& variable, Value value, const Expr& definition) {
  const bool repeatable = definition.defined() && definition->variability != Variability::Mutable &&
                          variable->variability != Variability::Mutable;
  bindings_[variable] = {std::move(value), f_.depth(), repeatable ? definition : Expr()};
}

void Values::assign(const Expr& variable, Value value) {
  ensure(is_defined(variable), "a variable is defined before it is assigned");
  bindings_[variable].value = std::move(value);
}

const Values::Binding& Values::binding(const Expr& variable) const {
  const auto found = bindings_.find(variable);
  if (found == bindings_.end()) fail_internal("variable {} is used but not defined", variable->name);
  return found->second;
}

Value Values::print(const Expr& e) {
  if (!visited_.empty()) visited_.clear();
  return visit(e);
}

Value Values::visit(const Expr& e) {
  if (e->op == Op::Variable) return binding(e).value;
  if (e->op == Op::Constant) return constant(e);
  if (const auto found = visited_.find(e.get()); found != visited_.end()) return found->second;
  std::vector<Value> operands;
  operands.reserve(e->operands.size());
  for (const Expr& operand : e->operands) operands.push_back(visit(operand));
  return visited_[e.get()] = operation(e, operands);
}

Value Values::constant(const Expr& e) {
  const Value shape = f_.shape(e->type);
  const Scalar scalar = e->type.scalar;
  if (scalar == Scalar::F32 || scalar == Scalar::F64) return real_like(shape, e->real);
  return integer_like(shape, is_float(scalar) ? static_cast<int64_t>(encode(scalar, e->real)) : e->integer);
}

Value Values::sum(const Expr& e, const std::vector<Value>& terms) {
  Value total;
  for (size_t i = 0; i < terms.size(); ++i) {
    const Value term = e->integers[i] == 1 ? terms[i] : f_.binary("mul", terms[i], e->integers[i]);
    total = i == 0 ? term : f_.binary("add", total, term);
  }
  return e->integer == 0 ? total : f_.binary("add", total, e->integer);
}

Value Values::extreme(const Expr& e, const Value& a, const Value& b) {
  const bool least = e->op == Op::Min;
  if (!is_float(e->type.scalar)) return f_.intrinsic(least ? "smin" : "smax", {a, b});
  if (has_float_minimum_) return f_.intrinsic(least ? "minnum" : "maxnum", {a, b});
  return f_.select(f_.compare(least ? "fcmp olt" : "fcmp ogt", a, b), a, b);
}

Value Values::operation(const Expr& e, const std::vector<Value>& in) {
  const Scalar scalar = e->operands.back()->type.scalar;
  const bool real = is_float(scalar);
  switch (e->op) {
    case Op::Sum: return sum(e, in);
    case Op::Add: return f_.binary(real ? "fadd" : "add", in[0], in[1]);
    case Op::Sub: return f_.binary(real ? "fsub" : "sub", in[0], in[1]);
    case Op::Mul: return f_.binary(real ? "fmul" : "mul", in[0], in[1]);
    case Op::Div:
    case Op::Mod: {
      if (real) return f_.binary("fdiv", in[0], in[1]);
      // A hoisted division may meet a zero that its guard would have excluded, and x86 traps on that.
      const Value divisor =
          e->operands[1]->range.min > 0 ? in[1] : f_.intrinsic("umax", {in[1], integer_like(in[1], 1)});
      return f_.binary(e->op == Op::Div ? "udiv" : "urem", in[0], divisor);
    }
    case Op::MulHigh: {
      const auto low = [&](const Value& v) {
        return f_.convert("zext", f_.convert("trunc", v, "i32"), "i64");
      };
      const Value first = low(in[0]);
      return f_.convert("trunc", f_.binary("lshr", f_.binary("mul", first, low(in[1])), 32), in[0].element);
    }
    case Op::Min:
    case Op::Max: return extreme(e, in[0], in[1]);
    case Op::Fma:
      return real ? f_.intrinsic("fma", in) : f_.binary("add", f_.binary("mul", in[0], in[1]), in[2]);
    case Op::Abs: return f_.intrinsic("fabs", in);
    case Op::Sqrt: return f_.intrinsic("sqrt", in);
    case Op::Round: return f_.intrinsic("roundeven", in);
    case Op::And: return f_.binary("and", in[0], in[1]);
    case Op::Or: return f_.binary("or", in[0], in[1]);
    case Op::Xor: return f_.binary("xor", in[0], in[1]);
    case Op::ShiftLeft: return f_.binary("shl", in[0], in[1]);
    case Op::ShiftRight: return f_.binary("lshr", in[0], in[1]);
    case Op::Less: return f_.compare(real ? "fcmp olt" : "icmp slt", in[0], in[1]);
    case Op::LessEqual: return f_.compare(real ? "fcmp ole" : "icmp sle", in[0], in[1]);
    case Op::Equal: return f_.compare(real ? "fcmp oeq" : "icmp eq", in[0], in[1]);
    case Op::Within: return f_.compare("icmp ult", in[0], in[1]);
    case Op::Select: return f_.select(in[0], in[1], in[2]);
    case Op::Cast: return print_cast(f_, in[0], scalar, e->type.scalar);
    case Op::Bitcast: return f_.bitcast(in[0], f_.shape(e->type));
    case Op::Shuffle: return print_shuffle(f_, in, e->integers, bits(scalar));
    case Op::Constant:
    case Op::Variable:
    case Op::QuickExp:
    case Op::QuickLogistic:
    case Op::DivisionMagic:
    case Op::DivisionShift: break;
  }
  fail_internal("a CPU has no instruction for {}", to_string(e));
}

}  // namespace convjit::cpu
