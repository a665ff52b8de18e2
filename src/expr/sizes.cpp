// The values of sizes: present and typical.
#include "expr/sizes.h"

#include <utility>

#include "expr/node.h"
#include "support/error.h"

namespace convjit {
namespace {

thread_local SizeTrace* listening = nullptr;

template <class Leaf>
int64_t value_of(const Expr& e, const Leaf& leaf) {
  const std::vector<Expr>& operands = e->operands;
  switch (e->op) {
    case Op::Constant: return e->integer;
    case Op::Variable: return leaf(*e.get());
    case Op::Select: return value_of(operands[value_of(operands[0], leaf) != 0 ? 1 : 2], leaf);
    case Op::Sum: {
      int64_t total = e->integer;
      for (size_t i = 0; i < operands.size(); i++) total += e->integers[i] * value_of(operands[i], leaf);
      return total;
    }
    default: return detail::fold(e->op, value_of(operands.at(0), leaf), value_of(operands.at(1), leaf));
  }
}

void require_sizes(const Expr& e) {
  if (e->variability != Variability::Size) fail_internal("the host cannot evaluate {}", to_string(e));
}

bool allows(const Expr& variable, int64_t value) {
  return variable->range.min <= value && value <= variable->range.max && value % variable->multiple == 0;
}

Expr make_variable(std::string name, int64_t value, int64_t usual, Range range, int64_t multiple) {
  Expr variable = detail::finish({.op = Op::Variable,
                                  .integer = value,
                                  .typical = usual,
                                  .name = std::move(name),
                                  .range = range,
                                  .multiple = multiple});
  ensure(allows(variable, value), "a size breaks its requirements");
  return variable;
}

Expr of_divisor(Op op, const Expr& divisor) {
  if (const std::optional<int64_t> value = as_constant(divisor)) return detail::fold(op, *value, 0);
  return detail::make(op, {}, {divisor, 0});
}

}  // namespace

Expr size_variable(std::string name, int64_t value, Range range, int64_t multiple,
                   std::optional<int64_t> usual) {
  Expr variable = make_variable(std::move(name), value, usual.value_or(value), range, multiple);
  SizeTrace::made(variable);
  return variable;
}

Expr derived_size(std::string name, const Expr& source, Range range) {
  Expr variable = make_variable(std::move(name), present(source), typical(source), range, 1);
  SizeTrace::derived(variable, source);
  return variable;
}

Expr division_magic(const Expr& divisor) { return of_divisor(Op::DivisionMagic, divisor); }
Expr division_shift(const Expr& divisor) { return of_divisor(Op::DivisionShift, divisor); }

int64_t present(const Expr& e) {
  require_sizes(e);
  return value_of(e, [](const Node& size) { return size.integer; });
}

int64_t evaluate(const Expr& e) {
  const int64_t value = present(e);
  if (e->op != Op::Constant) SizeTrace::asked(e, value);
  return value;
}

int64_t typical(const Expr& e) {
  require_sizes(e);
  return value_of(e, [](const Node& size) { return size.typical; });
}

int64_t typical_at(const Expr& e, const Expr& variable, int64_t value) {
  return value_of(e, [&](const Node& leaf) { return &leaf == variable.get() ? value : leaf.typical; });
}

SizeTrace::SizeTrace() : outer_(std::exchange(listening, this)) {}

SizeTrace::~SizeTrace() { listening = outer_; }

void SizeTrace::made(const Expr& variable) {
  if (listening != nullptr) listening->heard_.given.push_back(variable);
}

void SizeTrace::derived(const Expr& variable, const Expr& source) {
  if (listening != nullptr) listening->heard_.steps.push_back({source, 0, variable});
}

void SizeTrace::asked(const Expr& e, int64_t answer) {
  if (listening != nullptr && listening->asked_.insert(e).second)
    listening->heard_.steps.push_back({e, answer});
}

}  // namespace convjit
