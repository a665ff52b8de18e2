// What code assumes about sizes, so that it can be reused for others.
//
// A SizeTrace hears every evaluate() of its thread, which is the only way to learn a size's value. Sizes at
// which all those calls give the same answers lead to the same code. So a stage should ask the weakest
// question that it can:
//
//   evaluate(width + 2 < limit)    holds for most widths
//   evaluate(width) + 2 < limit    is as right, but holds for this width alone
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "expr/expr.h"

namespace convjit {

// Values for size variables, in place of those that they were made with.
using SizeValues = std::unordered_map<const Node*, int64_t>;

int64_t evaluate(const Expr& e, const SizeValues& values);

// A size whose value is function(source). Code sees a plain variable, and nothing of how it came about.
Expr derived_size(std::string name, const Expr& source, Range range, int64_t (*function)(int64_t) = nullptr);

// The answers that code was built on.
class Requirements {
 public:
  // The values of all sizes, derived ones too, if the requirements hold. `given` are variables that stand
  // for the traced ones of the same names.
  std::optional<SizeValues> meet(std::span<const Expr> given) const;

 private:
  friend class SizeTrace;
  struct Step {
    Expr e;
    int64_t answer = 0;
    Expr derived;  // if defined, this step gives it the value function(e), and asks nothing
    int64_t (*function)(int64_t) = nullptr;
  };

  std::vector<Expr> given_;
  std::vector<Step> steps_;
};

// Listens from its construction to its destruction. Of nested traces, only the innermost does.
class SizeTrace {
 public:
  SizeTrace();
  SizeTrace(const SizeTrace&) = delete;
  SizeTrace& operator=(const SizeTrace&) = delete;
  ~SizeTrace();

  // The variables that size_variable() has made, in order.
  const std::vector<Expr>& given() const { return heard_.given_; }
  const Requirements& requirements() const { return heard_; }

  // Only this folder calls these. Each tells the thread's trace, if there is one.
  static void made(const Expr& variable);
  static void derived(const Expr& variable, const Expr& source, int64_t (*function)(int64_t));
  static void asked(const Expr& e, int64_t answer);

 private:
  SizeTrace* outer_;
  Requirements heard_;
  std::unordered_set<Expr, ExprHash> asked_;
};

}  // namespace convjit
