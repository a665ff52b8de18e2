// The tools with which schemes write tilings.
#pragma once

#include "tiling/shape.h"

namespace convjit {

// `formulation` with the dimensions fused, if there are two or more.
Formulation with_fusion(Formulation formulation, const Shape& shape, std::string name,
                        const std::vector<int>& dims);

struct Factor {
  int dim = 0;
  int64_t count = 1;
};

// Builds a tiling from the innermost loop outwards, leaving out loops of one turn.
class Draft {
 public:
  explicit Draft(const Shape& shape);

  Draft& add(Binding binding, std::optional<int> dim, int64_t count);
  Draft& add(Binding binding, const std::vector<Factor>& factors);  // innermost first
  // Loops over what is left of `dims`, which are outermost first.
  Draft& rest(Binding binding, const std::vector<int>& dims);
  // The operand is read here: inside every loop that is added later.
  Draft& stage(Operand operand, int depth = Stage::kDeepest);
  Draft& hold(Operand operand);

  int64_t covered(int dim) const { return covered_[dim]; }
  const Point& tile() const { return covered_; }
  // How many turns a loop over the rest of `dim` would take.
  int64_t left(int dim) const;
  Tiling finish() const;

 private:
  const Shape* shape_;
  Tiling tiling_;
  Point covered_;
};

// The tile sizes, multiples of `unit` up to `most`, that cut `extent` into equal parts; the `count` largest.
std::vector<int64_t> even_tiles(int64_t extent, int64_t unit, int64_t most, size_t count);

// The least power of two that covers `extent`, or else the largest up to `most`.
int64_t power_of_two_tile(int64_t extent, int64_t most);

}  // namespace convjit
