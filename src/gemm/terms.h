// The terms of a formula as expressions, written once for every back end.
#pragma once

#include <functional>
#include <string>

#include "expr/expr.h"
#include "problem/formulas.h"

namespace convjit {

class TermValues {
 public:
  // Gives a term's value, or leaves it undefined to have it computed from its operands. It must give those
  // of the element, of tensors and of reductions.
  using Supply = std::function<Expr(int term)>;

  // `real` is F32 or F64. `owner` names the kernel's arguments for the formula's numbers.
  TermValues(const CompleteFormula& formula, std::string owner, Scalar real, Supply supply);

  // Returns a scalar of the real type.
  Expr operator()(int term);

 private:
  const Expr& held(int term);  // which is a Bool for a comparison
  Expr compute(int number);
  Expr unary(const formula::Term& term);
  Expr binary(const formula::Term& term);
  Expr run_time_number(int term) const;
  Expr logistic(const Expr& x) const;

  const formula::Graph& graph_;
  std::string owner_;
  Scalar real_;
  Supply supply_;
  bool quick_ = false;
  std::vector<Expr> values_;
};

}  // namespace convjit
