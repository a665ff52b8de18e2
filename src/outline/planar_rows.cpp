#include "outline/planar_rows.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "target/transfers.h"

namespace convjit {

// Four lanes of a fragment lie along k, a word apart, and eight along its rows, an element apart.
std::optional<PlanarRows> planar_rows(const Multiplier& multiplier, Operand operand, const Nest& nest,
                                      const ViewTraits& traits, std::span<const Dim> dims) {
  if (!multiplier.gathers(operand) || !traits.unit) return std::nullopt;
  const int row = nest.innermost(Binding::Rows)->dim;
  const int depth = nest.innermost(Binding::Depth)->dim;
  for (const int along : {row, depth}) {
    const int64_t stride = traits.strides[along];
    if (dims[along].kind != Kind::Pixel || dims[*traits.unit].kind == Kind::Channel || stride < 1 ||
        stride > kMostGatheredStride)
      continue;
    const int64_t lanes_bytes = along == row ? 8 * traits.element_bytes : kChunkBytes * stride;
    return PlanarRows{
        along, along == row ? depth : row,
        static_cast<int>(power_of_two_in(std::max<int64_t>(lanes_bytes, kChunkBytes), 2 * kChunkBytes))};
  }
  return std::nullopt;
}

}  // namespace convjit
