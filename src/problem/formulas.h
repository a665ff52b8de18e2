// All the pointwise work on one tensor of a problem as a single formula, which the generator and the
// reference each evaluate in their own way. That of a forward result is, in order:
//
//   the input scales, the bias, the post-ops, the caller's formula, and dst's scale and zero point
#pragma once

#include <string>
#include <vector>

#include "problem/problem.h"

namespace convjit {

// A tensor over the dimensions of the one that the formula belongs to.
struct FormulaTensor : ShapedTensor {
  int argument = 0;
  std::string name;  // for generated code
};

struct CompleteFormula {
  struct Output {
    FormulaTensor tensor;
    int term = 0;
    int stored = -1;  // the Cast through which other terms use it, so that they see what memory holds
  };

  formula::Graph graph;
  std::vector<FormulaTensor> tensors;  // by Term::tensor
  std::vector<Output> outputs;         // An input's formula has one, which is what the multiplication reads.
  int element = 0;                     // the term that the caller's formula takes for x

  // By term. `whole` is the sizes of the formula's own tensor.
  std::vector<formula::Sizes> term_sizes(const formula::Sizes& whole) const;
};

CompleteFormula complete_formula(const Problem& problem, Which which);

}  // namespace convjit
