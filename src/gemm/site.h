// Where a Gemm evaluates a formula: one element of a term, as indices over the Gemm's dimensions.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "gemm/tensor.h"
#include "problem/formulas.h"

namespace convjit {

// The sizes of a formula's own tensor, as numbers and as the variables that stand for them.
struct Extents {
  formula::Sizes numbers;
  std::vector<Expr> variables;

  // Those of a term. Groups of channels, and axes that it broadcasts along, are constants.
  std::vector<Expr> of(const formula::Sizes& term) const;
};

struct ShapedSymbols {
  SymbolicTensor tensor;
  formula::Sizes sizes;
};

ShapedSymbols make_shaped(const FormulaTensor& tensor, const Extents& extents, int alignment);

struct Site {
  std::span<const Dim> dims;
  std::vector<Expr> indices;
  formula::Sizes sizes;  // of the term that they index
  std::vector<Input> inputs;
  std::optional<View> full;  // the first input that broadcasts along no axis

  View view(const ShapedSymbols& from) const;
  // Makes the tensor's element an input, and returns the variable for it.
  Expr read(const ShapedSymbols& from);
};

// The tensors of a segmented one, each with the index at which it starts along their axis.
struct Segment {
  SymbolicTensor tensor;
  Expr start;
  int axis = 0;

  // It is out of bounds where `indices`, which are the whole's, lie in another segment.
  View view(std::vector<Expr> indices, std::span<const Dim> dims) const;
};

std::vector<Segment> make_segments(const Problem& problem, Which which, const Extents& extents);

}  // namespace convjit
