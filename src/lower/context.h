// What every part of lowering shares: the kernel under construction, and the present values of the plan's
// variables.
#pragma once

#include <string>
#include <vector>

#include "ir/builder.h"
#include "ir/program.h"
#include "plan/plan.h"

namespace convjit {

class Context {
 public:
  Context(const Plan& plan, Kernel& kernel)
      : plan(plan), b(builder_), kernel_(kernel), values_(own_values_) {}
  // This context lowers another plan's part of the same kernel.
  Context(const Plan& plan, Context& outer)
      : plan(plan), b(outer.b), kernel_(outer.kernel_), values_(outer.values_) {}

  // Gives a plan's variable its value from here on. A constant stands for a variable that needs none.
  void bind(const Expr& variable, const Expr& value);
  // Binds the counters to the digits of `number`, the last fastest. `number` is below their product.
  void bind_digits(std::span<const Counter> counters, Expr number);
  // Makes that slot of the plan's buffer the one in use.
  void enter_slot(size_t buffer, const Expr& slot);
  // The present value of an expression of the plan.
  Expr operator()(const Expr& e) const { return e.defined() ? substitute(e, values_) : e; }

  // A variable for `value`, which is known to lie in `range` here, and will stay there if it is assigned to.
  Expr bounded(std::string name, const Expr& value, Range range,
               Variability variability = Variability::Fixed);

  int pointer(const Storage& storage, Way way);
  int tensor_map(const TmaCopy& copy, Way way);
  Address address(const Storage& storage, const Expr& offset, Way way);

  const Plan& plan;
  Builder& b;

 private:
  Builder builder_;
  Kernel& kernel_;
  ExprMap<Expr> own_values_;
  ExprMap<Expr>& values_;
  std::vector<const TmaCopy*> copies_;
};

// The threads that do something together.
struct Crew {
  Expr thread;  // from 0
  int threads = 1;
  Expr barrier = 0;

  void synchronize(Context& context) const;
};

}  // namespace convjit
