// What this folder and the IR's passes share: making nodes without simplifying them, and saturating bounds.
#pragma once

#include "expr/expr.h"

namespace convjit::detail {

// Fills in the hash and the variability.
Expr finish(Node&& node);
Expr make(Op op, ValueType type, std::vector<Expr> operands);
Expr make_index(Op op, std::vector<Expr> operands, Range range, int64_t multiple = 1);

// The operands of `e` after `change`, or none if that leaves them all as they are.
template <class Change>
std::vector<Expr> changed_operands(const Expr& e, Change& change) {
  std::vector<Expr> operands;
  for (size_t i = 0; i < e->operands.size(); i++) {
    Expr operand = change(e->operands[i]);
    if (operand.get() == e->operands[i].get()) continue;
    if (operands.empty()) operands = e->operands;
    operands[i] = std::move(operand);
  }
  return operands;
}

int64_t bound_sum(int64_t a, int64_t b);
int64_t bound_product(int64_t a, int64_t b);
Range product(Range a, Range b);
// A divisor of the product of a multiple of `a` and a multiple of `b`.
int64_t multiple_product(int64_t a, int64_t b);

inline bool is_index(const Expr& e) { return e->type.scalar == Scalar::Index; }

// The Index and Bool cases of the operators.
Expr index_operation(Op op, const Expr& a, const Expr& b);
Expr logical_operation(Op op, const Expr& a, const Expr& b);
int64_t fold(Op op, int64_t a, int64_t b);

}  // namespace convjit::detail
