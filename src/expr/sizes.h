// What code assumes about sizes, so that it can be reused for others.
//
// A SizeTrace hears every evaluate() of its thread, which is the only way to learn a size's value. Sizes at
// which all those calls give the same answers lead to the same code. So a stage should ask the weakest
// question that it can:
//
//   evaluate(width + 2 < limit)    holds for most widths
//   evaluate(width) + 2 < limit    is as right, but holds for this width alone
#pragma once

#include <unordered_set>
#include <vector>

#include "expr/expr.h"

namespace convjit {

// A size whose value is that of `source`. Code sees a plain variable, and nothing of how it came about.
Expr derived_size(std::string name, const Expr& source, Range range);

// The two numbers by which a kernel divides by multiplying: see ir/passes/strengthen_divisions.cpp. Unless
// the divisor is a constant, they may only be the source of a derived size.
Expr division_magic(const Expr& divisor);
Expr division_shift(const Expr& divisor);

// The answers that code was built on. A Tape checks them for other sizes.
struct Requirements {
  struct Step {
    Expr e;
    int64_t answer = 0;
    Expr derived;  // If this is defined, the step gives it the value of `e`, and asks nothing.
  };

  std::vector<Expr> given;  // the variables that size_variable() has made, in order
  std::vector<Step> steps;
};

// Listens from its construction to its destruction. Of nested traces, only the innermost does.
class SizeTrace {
 public:
  SizeTrace();
  SizeTrace(const SizeTrace&) = delete;
  SizeTrace& operator=(const SizeTrace&) = delete;
  ~SizeTrace();

  const Requirements& requirements() const { return heard_; }

  // Only this folder calls these. Each tells the thread's trace, if there is one.
  static void made(const Expr& variable);
  static void derived(const Expr& variable, const Expr& source);
  static void asked(const Expr& e, int64_t answer);

 private:
  SizeTrace* outer_;
  Requirements heard_;
  std::unordered_set<Expr, ExprHash> asked_;
};

}  // namespace convjit
