// Every largest expression of sizes becomes one parameter, and so does the part of a sum that depends on
// sizes alone: `row*pitch + 3*pitch + plane + 8` needs the parameters `pitch` and `3*pitch + plane`.
#include <algorithm>

#include "ir/passes.h"
#include "ir/passes/rewrite.h"
#include "support/text.h"

namespace convjit::passes {
namespace {

// A GPU takes 4 KiB of arguments in all. Past this many, threads add up the sums themselves.
constexpr size_t kPlentyOfParameters = 192;

std::string name_for(const Expr& value) {
  std::vector<std::string> names;
  for_each_variable(value, [&](const Expr& size) {
    if (names.size() < 3 && std::ranges::find(names, size->name) == names.end()) names.push_back(size->name);
  });
  return value->op == Op::Variable ? value->name : "of_" + join(names, "_");
}

// evaluate() knows integers only.
bool host_can_evaluate(const Expr& e) {
  return e->variability == Variability::Size && e->type.lanes == 1 &&
         (e->type.scalar == Scalar::Index || e->type.scalar == Scalar::Bool) && e->op != Op::Cast &&
         std::ranges::all_of(e->operands, host_can_evaluate);
}

class Extraction {
 public:
  explicit Extraction(std::vector<Parameter>& parameters) : parameters_(parameters) {}

  Expr extract(const Expr& e, Rewriter& self) {
    if (e->op == Op::Sum) return extract_from_sum(e, self);
    if (!host_can_evaluate(e)) return self.descend(e);
    if (e->type.scalar == Scalar::Index) return parameter(e);
    const Expr flag = parameter(raw_operation(Op::Select, {Scalar::Index}, {e, 1, 0}));
    return raw_operation(Op::Less, e->type, {0, flag});
  }

 private:
  Expr extract_from_sum(const Expr& e, Rewriter& self) {
    const bool whole = host_can_evaluate(e);
    if (parameters_.size() >= kPlentyOfParameters && !(whole && variables_.contains(e)))
      return self.descend(e);
    if (whole) return parameter(e);
    std::vector<int64_t> coefficients;
    std::vector<Expr> terms;
    Expr sizes = 0;
    for (size_t i = 0; i < e->operands.size(); i++) {
      if (host_can_evaluate(e->operands[i])) {
        sizes = sizes + e->operands[i] * e->integers[i];
      } else if (const Expr scaled = scale_on_host(e->operands[i], e->integers[i], self); scaled.defined()) {
        coefficients.push_back(1);
        terms.push_back(scaled);
      } else {
        coefficients.push_back(e->integers[i]);
        terms.push_back(self(e->operands[i]));
      }
    }
    const int64_t constant = constant_term(sizes);
    if (sizes->op != Op::Constant) {
      coefficients.push_back(1);
      terms.push_back(parameter(sizes - constant));
    }
    return raw_sum(e->integer + constant, std::move(coefficients), std::move(terms), e->range, e->multiple);
  }

  // (x * size) * factor as x * parameter, or undefined for another term. That saves a multiplication, and
  // avoids a fault of ptxas 13.0: it takes common powers of two out of such sums by shifting the size, and
  // can then use one shifted copy in place of another.
  Expr scale_on_host(const Expr& term, int64_t factor, Rewriter& self) {
    if (term->op != Op::Mul || factor == 1) return {};
    for (const int side : {0, 1}) {
      if (!host_can_evaluate(term->operands[side])) continue;
      return raw_operation(Op::Mul, term->type,
                           {self(term->operands[1 - side]), parameter(term->operands[side] * factor)});
    }
    return {};
  }

  Expr parameter(const Expr& value) {
    Expr& variable = variables_[value];
    if (!variable.defined()) {
      variable = index_variable(name_for(value), value->range, value->multiple);
      parameters_.push_back({variable, value});
    }
    return variable;
  }

  std::vector<Parameter>& parameters_;
  ExprMap<Expr> variables_;
};

}  // namespace

void extract_parameters(Kernel& kernel) {
  Extraction extraction(kernel.parameters);
  Rewriter([&](const Expr& e, Rewriter& self) { return extraction.extract(e, self); }).rewrite(kernel.body);
}

}  // namespace convjit::passes
