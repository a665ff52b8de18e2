#include "schemes/draft.h"

#include <algorithm>
#include <bit>

#include "support/arithmetic.h"

namespace convjit {

Formulation with_fusion(Formulation formulation, const Shape& shape, std::string name,
                        const std::vector<int>& dims) {
  if (dims.size() < 2) return formulation;
  Fusion& fusion = formulation.fusions.emplace_back(Fusion{.name = std::move(name)});
  for (const int dim : dims) fusion.parts.push_back(shape.gemm.dims[dim].name);
  return formulation;
}

Draft::Draft(const Shape& shape) : shape_(&shape), covered_(shape.extents.size(), 1) {
  tiling_.loops.reserve(2 * shape.extents.size());
}

Draft& Draft::add(Binding binding, std::optional<int> dim, int64_t count) {
  if (!dim || count <= 1) return *this;
  tiling_.loops.push_back({shape_->gemm.dims[*dim].name, count, binding});
  covered_[*dim] *= count;
  return *this;
}

Draft& Draft::add(Binding binding, const std::vector<Factor>& factors) {
  for (const Factor& factor : factors) add(binding, factor.dim, factor.count);
  return *this;
}

Draft& Draft::rest(Binding binding, const std::vector<int>& dims) {
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    const Dim& whole = shape_->gemm.dims[*dim];
    // The loop over a phase's only tap is what lets the other phases skip it.
    const bool skips = whole.kind == Kind::Tap && whole.extent == 1 && covered_[*dim] == 1;
    const bool done = std::ranges::any_of(tiling_.loops, [&](const Split& loop) {
      return loop.count == Split::kRest && loop.dim == whole.name;
    });
    if (done || (whole.extent->range.max <= covered_[*dim] && !skips)) continue;
    tiling_.loops.push_back({whole.name, Split::kRest, binding});
    covered_[*dim] *= left(*dim);
  }
  return *this;
}

Draft& Draft::stage(Operand operand, int depth) {
  tiling_.stage[static_cast<int>(operand)] = Stage{static_cast<int>(tiling_.loops.size()), depth};
  return *this;
}

Draft& Draft::hold(Operand operand) {
  tiling_.hold[static_cast<int>(operand)] = static_cast<int>(tiling_.loops.size());
  return *this;
}

int64_t Draft::left(int dim) const { return ceil_div(shape_->extents[dim], covered_[dim]); }

Tiling Draft::finish() const {
  Tiling tiling = tiling_;
  tiling.formulation = shape_->formulation;
  std::reverse(tiling.loops.begin(), tiling.loops.end());
  const int count = static_cast<int>(tiling.loops.size());
  for (size_t i = 0; i < 2; i++) {
    if (std::optional<Stage>& stage = tiling.stage[i]) stage->level = count - stage->level;
    if (std::optional<int>& hold = tiling.hold[i]) hold = count - *hold;
  }
  return tiling;
}

std::vector<int64_t> even_tiles(int64_t extent, int64_t unit, int64_t most, size_t count) {
  std::vector<int64_t> tiles;
  for (int64_t limit = most / unit * unit; limit >= unit && tiles.size() < count;
       limit = tiles.back() - unit) {
    tiles.push_back(round_up(ceil_div(extent, ceil_div(extent, limit)), unit));
  }
  return tiles;
}

int64_t power_of_two_tile(int64_t extent, int64_t most) {
  return static_cast<int64_t>(std::min(std::bit_floor<uint64_t>(most), std::bit_ceil<uint64_t>(extent)));
}

}  // namespace convjit
