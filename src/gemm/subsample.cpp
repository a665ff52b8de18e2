#include "gemm/subsample.h"

#include <algorithm>

#include "gemm/directions.h"
#include "gemm/fuse.h"
#include "gemm/maps.h"
#include "problem/fusion.h"

namespace convjit {
namespace {

int64_t step_of(const SpatialAxis& axis) { return skips_pixels(axis) ? axis.stride : 1; }

// Vectors and warps then run across the short rows of a planar tensor.
Gemm with_pixels_fused(Gemm map) {
  Fusion pixels{.name = "p"};
  for (const Dim& dim : std::span(map.dims).subspan(kFirstPixel)) pixels.parts.push_back(dim.name);
  if (pixels.parts.size() == 1) return map;
  Result<Gemm> fused = fuse(std::move(map), pixels);
  return std::move(*fused);
}

}  // namespace

bool can_subsample(const Problem& problem) {
  const Which wide = wide_of(problem);
  const bool adds =
      problem.bias || !problem.attributes.post_ops.empty() || problem.around[wide] != Surroundings();
  return std::ranges::any_of(problem.axes, skips_pixels) && is_float(problem.src.type) &&
         !remaps_src(problem) && !(result_of(problem) == wide && adds);
}

Operand subsampled_operand(const Problem& problem) {
  return result_of(problem) == wide_of(problem) ? Operand::C : Operand::A;
}

Gemm subsample_map(const Problem& problem, const SymbolicTensor& wide, const SymbolicTensor& copy) {
  EmptyMap map = empty_map("subsample_" + wide.storage.name, copy.sizes);
  std::vector<Expr> at = map.indices;
  for (size_t i = 0; i < problem.axes.size(); i++)
    at[kFirstPixel + i] = at[kFirstPixel + i] * step_of(problem.axes[i]);
  return with_pixels_fused(copy_map(std::move(map), wide, at, copy));
}

Gemm spread_map(const Problem& problem, const SymbolicTensor& copy, const SymbolicTensor& wide) {
  EmptyMap map = empty_map("spread_" + wide.storage.name, wide.sizes);
  std::vector<Expr> at = map.indices;
  std::vector<Axis> masks;
  for (size_t i = 0; i < problem.axes.size(); i++) {
    const int64_t step = step_of(problem.axes[i]);
    if (step > 1) masks.push_back({at[kFirstPixel + i] % step, 1, 0});
    at[kFirstPixel + i] = at[kFirstPixel + i] / step;
  }
  Gemm spread = copy_map(std::move(map), copy, at, wide);
  std::vector<Axis>& axes = spread.a.value().axes;
  axes.insert(axes.end(), masks.begin(), masks.end());
  return with_pixels_fused(std::move(spread));
}

}  // namespace convjit
