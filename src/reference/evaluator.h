// Evaluates a formula at one position at a time, on tensors in host memory.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "layout/runs.h"
#include "problem/formulas.h"
#include "reference/ranges.h"

namespace convjit::reference {

// Host pointers, indexed by argument::.
using Tensors = std::span<const void* const>;

// An element of the problem's own tensor, or of the segment that holds it.
double element_of(const Problem& problem, Which which, Tensors tensors, Coordinates position);

class Evaluator {
 public:
  using Element = std::function<Range(const Coordinates&)>;

  // `problem` and the tensors must outlive it.
  Evaluator(const Problem& problem, Which which, Tensors tensors, Precision precision, Element element);

  const std::vector<CompleteFormula::Output>& outputs() const { return formula_.outputs; }

  // What depends on a stored value then starts from the value in `results`, and not from its range.
  void take_stored_values_from(Tensors results);

  // An output before it is converted to its type. It is safe from many threads.
  Range output(size_t number, Coordinates position) const;

 private:
  using Memo = std::vector<std::optional<Range>>;

  // Positions are those of the formula's own tensor. A smaller term has one value for many of them.
  int64_t spread(const formula::Sizes& sizes, size_t axis) const;
  Coordinates within(const formula::Sizes& sizes, Coordinates position) const;
  double load(const FormulaTensor& tensor, Tensors from, const Coordinates& position) const;
  Range term(int number, const Coordinates& position, Memo& memo) const;
  Range compute(int number, const Coordinates& position, Memo& memo) const;
  Range reduction(int number, const Coordinates& position) const;

  const Problem& problem_;
  Which which_;
  CompleteFormula formula_;
  formula::Sizes whole_;
  std::vector<formula::Sizes> sizes_;  // by term
  std::vector<const void*> tensors_;
  std::vector<const void*> results_;
  Precision precision_;
  Element element_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<int, Coordinates>, Range> reductions_;
};

}  // namespace convjit::reference
