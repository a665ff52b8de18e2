// Expressions as text, for people.
#include "expr/expr.h"
#include "support/text.h"

namespace convjit {
namespace {

using Namer = std::function<std::string(const Expr&)>;

std::string_view infix(Op op) {
  switch (op) {
    case Op::Add: return "+";
    case Op::Sub: return "-";
    case Op::Mul: return "*";
    case Op::Div: return "/";
    case Op::Mod: return "%";
    case Op::And: return "&";
    case Op::Or: return "|";
    case Op::Xor: return "^";
    case Op::ShiftLeft: return "<<";
    case Op::ShiftRight: return ">>";
    case Op::Less: return "<";
    case Op::LessEqual: return "<=";
    case Op::Equal: return "==";
    default: return "";
  }
}

std::string function_name(const Expr& e) {
  switch (e->op) {
    case Op::MulHigh: return "mul_high";
    case Op::Min: return "min";
    case Op::Max: return "max";
    case Op::Fma: return "fma";
    case Op::Abs: return "abs";
    case Op::Sqrt: return "sqrt";
    case Op::Round: return "round";
    case Op::QuickExp: return "quick_exp";
    case Op::QuickLogistic: return "quick_logistic";
    case Op::Within: return "within";
    case Op::Select: return "select";
    case Op::Bitcast: return format("bitcast<{}>", to_string(e->type));
    case Op::Shuffle: return format("shuffle<{}>", join(e->integers, ","));
    default: return to_string(e->type);
  }
}

std::string nested(const Expr& e, const Namer& name_of) {
  const bool bare = e->op != Op::Sum && infix(e->op).empty();
  return bare ? to_string(e, name_of) : "(" + to_string(e, name_of) + ")";
}

std::string sum_text(const Expr& e, const Namer& name_of) {
  std::string text;
  const auto sign = [&](int64_t c) { return text.empty() ? (c < 0 ? "-" : "") : (c < 0 ? " - " : " + "); };
  for (size_t i = 0; i < e->operands.size(); i++) {
    const int64_t c = e->integers[i];
    text += sign(c) + nested(e->operands[i], name_of) + (std::abs(c) == 1 ? "" : format("*{}", std::abs(c)));
  }
  return e->integer == 0 ? text : text + format("{}{}", sign(e->integer), std::abs(e->integer));
}

}  // namespace

std::string to_string(ValueType type) {
  return type.lanes == 1 ? std::string(name(type.scalar)) : format("{}x{}", name(type.scalar), type.lanes);
}

std::string to_string(const Expr& e, const Namer& name_of) {
  if (!e.defined()) return "undefined";
  if (e->op == Op::Variable) return name_of ? name_of(e) : e->name;
  if (e->op == Op::Sum) return sum_text(e, name_of);
  if (e->op == Op::Constant) {
    if (e->type.scalar == Scalar::Index) return format("{}", e->integer);
    if (e->type == ValueType{Scalar::Bool}) return e->integer != 0 ? "true" : "false";
    return is_float(e->type.scalar) ? format("{}({})", to_string(e->type), e->real)
                                    : format("{}({})", to_string(e->type), e->integer);
  }
  if (!infix(e->op).empty()) {
    return format("{} {} {}", nested(e->operands[0], name_of), infix(e->op), nested(e->operands[1], name_of));
  }
  return format("{}({})", function_name(e),
                join(e->operands, ", ", [&](const Expr& x) { return to_string(x, name_of); }));
}

}  // namespace convjit
