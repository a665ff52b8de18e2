// A formulated problem with the facts that schemes and models keep asking for.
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
  std::vector<ViewTraits> others;     // its further results
  int result_operations = 0;          // that it spends on each element

  const ViewTraits& of(Operand operand) const { return traits[static_cast<int>(operand)]; }
  // In the Gemm's order, which is outermost first.
  std::vector<int> dims(Role role) const;
  std::vector<int> dims(Kind kind) const;
  std::optional<int> find(Role role, Kind kind) const;  // the innermost
  // The dimension that holds the role's channels, alone or fused with others.
  int channels(Role role) const;
  // In a weight gradient pixels are k, and C is the weights. Otherwise pixels are m, and B is the weights.
  bool is_weight_gradient() const { return find(Role::K, Kind::Pixel).has_value(); }
  // Whether the dimension runs along the weights' output channels, which a layout tag has to know.
  bool is_output_channel(int dim) const { return gemm.dims[dim].name == kOutputChannels; }
  // The tap dimension that slides over `pixel`.
  std::optional<int> tap_of(int pixel) const;
  // The longest tile along `dim` that never lies in two segments of A, or 0 if any will do.
  int64_t segment_grain(int dim) const {
    const Point& grains = of(Operand::A).segment_grains;
    return grains.empty() ? 0 : grains[dim];
  }
  int64_t extent(std::optional<int> dim) const { return dim ? extents[*dim] : 1; }
};

// Replaces the operations that the target lacks.
Gemm with_functions_of(Gemm gemm, const Target& target);

Shape make_shape(Gemm gemm, const Target& target);

// Returns null if the formulation does not apply, or leaves nothing to multiply.
std::shared_ptr<const Shape> make_shape(const Problem& problem, const Formulation& formulation,
                                        const Target& target, bool exact_sizes);

template <class T>
std::vector<T> concat(std::vector<T> a, const std::vector<T>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

// Where vectors need no alignment, a width's factors are not worth another kernel.
inline SizeRule size_rule(const Target& target, bool exact_sizes) {
  return {exact_sizes, !target.unaligned_vectors};
}

}  // namespace convjit
