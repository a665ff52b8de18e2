#include "expr/node.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace convjit {
namespace detail {
namespace {

size_t mix(size_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15ULL;
  return mixed ^ (mixed >> 29);
}

Expr index_constant(int64_t value) {
  return finish({.integer = value, .range = {value, value}, .multiple = value < 0 ? -value : value});
}

}  // namespace

Expr finish(Node&& node) {
  size_t hash =
      mix(static_cast<size_t>(node.op) + 1, node.type.lanes * 32 + static_cast<int>(node.type.scalar));
  // A size's value must not shape the order of terms, or it would shape the generated text.
  if (node.op != Op::Variable) hash = mix(mix(hash, node.integer), std::bit_cast<uint64_t>(node.real));
  for (const char letter : node.name) hash = mix(hash, letter);
  for (const int64_t integer : node.integers) hash = mix(hash, integer);
  for (const Expr& operand : node.operands) {
    hash = mix(hash, operand->hash);
    node.variability = std::max(node.variability, operand->variability);
    node.variables |= operand->variables;
  }
  if (node.op == Op::Variable) node.variables = uint64_t{1} << (hash >> 58);
  node.hash = hash;
  return Expr(std::make_shared<const Node>(std::move(node)));
}

Expr make(Op op, ValueType type, std::vector<Expr> operands) {
  return finish({.op = op, .type = type, .operands = std::move(operands)});
}

Expr make_index(Op op, std::vector<Expr> operands, Range range, int64_t multiple) {
  if (range.min == range.max && std::abs(range.min) < kUnbounded) return range.min;
  Node node;
  node.op = op;
  node.operands = std::move(operands);
  node.range = range;
  node.multiple = multiple;
  return finish(std::move(node));
}

int64_t bound_sum(int64_t a, int64_t b) {
  if (std::abs(a) >= kUnbounded) return a;
  if (std::abs(b) >= kUnbounded) return b;
  return std::clamp(a + b, -kUnbounded, kUnbounded);
}

int64_t bound_product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) return (a < 0) == (b < 0) ? kUnbounded : -kUnbounded;
  return std::clamp(result, -kUnbounded, kUnbounded);
}

Range product(Range a, Range b) {
  const auto [low, high] = std::minmax({bound_product(a.min, b.min), bound_product(a.min, b.max),
                                        bound_product(a.max, b.min), bound_product(a.max, b.max)});
  return {low, high};
}

int64_t multiple_product(int64_t a, int64_t b) {
  const int64_t both = std::abs(bound_product(a, b));
  return both < kUnbounded ? both : std::max(std::abs(a), std::abs(b));
}

}  // namespace detail

Expr::Expr(int64_t value) {
  // Lowering asks for the same few constants all the time. Each thread has its own, so that no count is
  // shared.
  constexpr uint64_t kKept = 1021;
  thread_local std::vector<Expr> kept(kKept);
  Expr& recent = kept[static_cast<uint64_t>(value) % kKept];
  if (!recent.defined() || recent->integer != value) recent = detail::index_constant(value);
  *this = recent;
}

bool Expr::operator==(const Expr& other) const {
  const Node* a = get();
  const Node* b = other.get();
  if (a == b) return true;
  if (a == nullptr || b == nullptr || a->hash != b->hash || a->op == Op::Variable) return false;
  return a->op == b->op && a->type == b->type && a->integer == b->integer &&
         std::bit_cast<uint64_t>(a->real) == std::bit_cast<uint64_t>(b->real) && a->integers == b->integers &&
         a->operands == b->operands;
}

Expr constant(ValueType type, double value) {
  if (is_float(type.scalar)) {
    const bool exact = type.scalar == Scalar::F64 || (value == 0 && type.scalar != Scalar::E8M0);
    if (type.scalar == Scalar::F32) return detail::finish({.type = type, .real = static_cast<float>(value)});
    return detail::finish(
        {.type = type, .real = exact ? value : decode(type.scalar, encode(type.scalar, value))});
  }
  if (type.scalar == Scalar::Index) return static_cast<int64_t>(value);
  return detail::finish({.type = type, .integer = static_cast<int64_t>(value)});
}

Expr boolean(bool value) {
  thread_local const Expr kValues[] = {constant({Scalar::Bool}, 0), constant({Scalar::Bool}, 1)};
  return kValues[value ? 1 : 0];
}

Expr variable(std::string name, ValueType type, Variability variability) {
  return detail::finish(
      {.op = Op::Variable, .type = type, .variability = variability, .name = std::move(name)});
}

Expr index_variable(std::string name, Range range, int64_t multiple, Variability variability) {
  return detail::finish({.op = Op::Variable,
                         .variability = variability,
                         .name = std::move(name),
                         .range = range,
                         .multiple = std::max<int64_t>(multiple, 1)});
}

}  // namespace convjit
