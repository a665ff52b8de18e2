// A formulated problem with the facts that schemes and models keep asking for, and a way to draft tilings of
// it.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "gemm/formulation.h"
#include "target/target.h"
#include "tiling/tiling.h"
#include "tiling/traits.h"

namespace convjit {

struct Shape {
  Formulation formulation;
  Gemm gemm;
  Point extents;
  std::array<ViewTraits, 3> traits;  // by Operand
  std::vector<Shape> maps;           // that run before and after it
  int64_t workspace_bytes = 0;
  std::vector<ViewTraits> residuals;  // of the epilogue

  const ViewTraits& of(Operand operand) const { return traits[static_cast<int>(operand)]; }
  // In the Gemm's order, which is outermost first.
  std::vector<int> dims(Role role) const;
  std::vector<int> dims(Kind kind) const;
  std::optional<int> find(Role role, Kind kind) const;  // the innermost
  // The dimension that holds the role's channels, alone or fused with others.
  int channels(Role role) const;
  // Whether pixels are k, so that the result is the weights. Otherwise they are m, and B is the weights.
  bool sums_pixels() const { return find(Role::K, Kind::Pixel).has_value(); }
  // The tap dimension that slides over `pixel`.
  std::optional<int> tap_of(int pixel) const;
  int64_t extent(std::optional<int> dim) const { return dim ? extents[*dim] : 1; }
};

Shape make_shape(Gemm gemm, const Target& target);

// Null if the formulation does not apply, or leaves nothing to multiply.
std::shared_ptr<const Shape> make_shape(const Problem& problem, const Formulation& formulation,
                                        const Target& target, bool exact_sizes);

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

template <class T>
std::vector<T> concat(std::vector<T> a, const std::vector<T>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

}  // namespace convjit
