// Typing and folding of every operation; index.cpp has the algebra of indices.
#include <algorithm>
#include <numeric>

#include "expr/node.h"
#include "support/error.h"

namespace convjit {
namespace {

using detail::is_index;
using detail::make;

Expr binary(Op op, const Expr& a, const Expr& b) {
  if (a->type != b->type) {
    fail_internal("operands of types {} and {} in operation {}", to_string(a->type), to_string(b->type),
                  static_cast<int>(op));
  }
  if (is_index(a)) return detail::index_operation(op, a, b);
  if (a->type.scalar == Scalar::Bool) return detail::logical_operation(op, a, b);
  return make(op, op >= Op::Less ? ValueType{Scalar::Bool, a->type.lanes} : a->type, {a, b});
}

Expr with_lanes(const Expr& uniform, int lanes) {
  return detail::finish(
      {.type = {uniform->type.scalar, lanes}, .integer = uniform->integer, .real = uniform->real});
}

// Which vector a lane of a shuffle really comes from, looking through earlier shuffles.
std::pair<const Expr*, int64_t> origin(const std::vector<Expr>& vectors, int64_t lane) {
  for (const Expr& vector : vectors) {
    if (lane < vector->type.lanes) {
      if (vector->op == Op::Shuffle) return origin(vector->operands, vector->integers[lane]);
      return {&vector, vector->op == Op::Constant ? 0 : lane};
    }
    lane -= vector->type.lanes;
  }
  fail_internal("a shuffle names a lane past its operands");
}

}  // namespace

Expr operator+(const Expr& a, const Expr& b) { return binary(Op::Add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return binary(Op::Sub, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return binary(Op::Mul, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return binary(Op::Div, a, b); }
Expr operator%(const Expr& a, const Expr& b) { return binary(Op::Mod, a, b); }
Expr operator&(const Expr& a, const Expr& b) { return binary(Op::And, a, b); }
Expr operator|(const Expr& a, const Expr& b) { return binary(Op::Or, a, b); }
Expr operator^(const Expr& a, const Expr& b) { return binary(Op::Xor, a, b); }
Expr operator<<(const Expr& a, const Expr& b) { return binary(Op::ShiftLeft, a, b); }
Expr operator>>(const Expr& a, const Expr& b) { return binary(Op::ShiftRight, a, b); }
Expr operator<(const Expr& a, const Expr& b) { return binary(Op::Less, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return binary(Op::LessEqual, a, b); }
Expr operator!(const Expr& a) { return a ^ constant(a->type, 1); }
Expr equal(const Expr& a, const Expr& b) { return binary(Op::Equal, a, b); }
Expr within(const Expr& index, const Expr& extent) { return binary(Op::Within, index, extent); }
Expr min(const Expr& a, const Expr& b) { return binary(Op::Min, a, b); }
Expr max(const Expr& a, const Expr& b) { return binary(Op::Max, a, b); }
Expr ceil_div(const Expr& a, const Expr& b) { return b == 1 ? a : (a + (b - 1)) / b; }

Expr fma(const Expr& a, const Expr& b, const Expr& c) {
  ensure(a->type == b->type && a->type == c->type, "the operands of fma differ in type");
  return is_index(a) ? a * b + c : make(Op::Fma, a->type, {a, b, c});
}

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  ensure(condition->type.scalar == Scalar::Bool && if_true->type == if_false->type, "ill-typed select");
  if (is_true(condition) || if_true == if_false) return if_true;
  if (is_false(condition)) return if_false;
  if (!is_index(if_true)) return make(Op::Select, if_true->type, {condition, if_true, if_false});
  const Range range{std::min(if_true->range.min, if_false->range.min),
                    std::max(if_true->range.max, if_false->range.max)};
  return detail::make_index(Op::Select, {condition, if_true, if_false}, range,
                            std::gcd(if_true->multiple, if_false->multiple));
}

Expr cast(Scalar type, const Expr& value) {
  if (value->type.scalar == type) return value;
  const ValueType result{type, value->type.lanes};
  if (value->op == Op::Constant && is_float(type)) {
    return constant(result, is_float(value->type.scalar) ? value->real : static_cast<double>(value->integer));
  }
  if (value->op == Op::Constant && value->integer == 0 && value->real == 0) return constant(result, 0);
  return make(Op::Cast, result, {value});
}

Expr bitcast(Scalar type, const Expr& value) {
  if (value->type.scalar == type) return value;
  const int total = bits(value->type.scalar) * value->type.lanes;
  ensure(total % bits(type) == 0, "a bitcast changes the number of bits");
  if (value->op == Op::Bitcast) return bitcast(type, value->operands[0]);
  return make(Op::Bitcast, {type, total / bits(type)}, {value});
}

Expr shuffle(std::vector<Expr> vectors, std::vector<int64_t> lanes) {
  std::vector<Expr> used;
  bool identity = true;
  for (size_t i = 0; i < lanes.size(); i++) {
    const auto [vector, lane] = origin(vectors, lanes[i]);
    int64_t before = 0;
    size_t at = 0;
    for (; at < used.size() && used[at] != *vector; at++) before += used[at]->type.lanes;
    if (at == used.size()) used.push_back(*vector);
    ensure((*vector)->type.scalar == used[0]->type.scalar, "the operands of a shuffle differ in type");
    lanes[i] = before + lane;
    identity = identity && lanes[i] == static_cast<int64_t>(i);
  }
  const ValueType type{used.at(0)->type.scalar, static_cast<int>(lanes.size())};
  if (used.size() == 1 && used[0]->op == Op::Constant) return with_lanes(used[0], type.lanes);
  if (identity && used[0]->type == type) return used[0];
  return detail::finish(
      {.op = Op::Shuffle, .type = type, .operands = std::move(used), .integers = std::move(lanes)});
}

Expr broadcast(const Expr& scalar, int lanes) {
  return lanes == 1 ? scalar : shuffle({scalar}, std::vector<int64_t>(lanes, 0));
}

Expr slice(const Expr& vector, int first, int lanes) {
  std::vector<int64_t> picked(lanes);
  std::iota(picked.begin(), picked.end(), first);
  return shuffle({vector}, std::move(picked));
}

Expr apply(Op op, std::vector<Expr> operands) {
  if (op == Op::Fma) return fma(operands[0], operands[1], operands[2]);
  if (op == Op::Select) return select(operands[0], operands[1], operands[2]);
  if (operands.size() == 2) return binary(op, operands[0], operands[1]);
  const ValueType type = operands.at(0)->type;
  return make(op, type, std::move(operands));
}

Expr rebuild(const Expr& like, std::vector<Expr> operands) {
  switch (like->op) {
    case Op::Constant:
    case Op::Variable: return like;
    case Op::Sum: return sum(like->integer, like->integers, operands);
    case Op::Cast: return cast(like->type.scalar, operands[0]);
    case Op::Bitcast: return bitcast(like->type.scalar, operands[0]);
    case Op::Shuffle: return shuffle(std::move(operands), like->integers);
    default: break;
  }
  int lanes = 1;
  for (const Expr& operand : operands) lanes = std::max(lanes, operand->type.lanes);
  for (size_t i = like->op == Op::Select ? 1 : 0; i < operands.size(); i++) {
    if (operands[i]->type.lanes == 1) operands[i] = broadcast(operands[i], lanes);
  }
  return apply(like->op, std::move(operands));
}

}  // namespace convjit
