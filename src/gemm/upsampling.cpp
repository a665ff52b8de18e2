#include "gemm/upsampling.h"

#include <algorithm>

#include "gemm/directions.h"
#include "problem/arguments.h"
#include "problem/fusion.h"

namespace convjit {
namespace {

// Tap k and repetition r of the original are tap r - k + taps - 1 of the folded filter, and the reverse. So
// one map serves both ways: its result has `sizes`.
EmptyMap exchange(std::string name, const Problem& problem, const SymbolicTensor& from,
                  std::span<const Expr> sizes) {
  EmptyMap made = empty_map(std::move(name), sizes);
  std::vector<Dim>& dims = made.gemm.dims;
  std::vector<Expr> read = made.indices;
  for (size_t i = 0; i < problem.axes.size(); i++) {
    const SpatialAxis& axis = problem.axes[i];
    const Expr repetition = add_dim_unless_one(dims, {'u', "abc"[i]}, Role::K, Kind::Piece, axis.upsample);
    read[kFirstTap + i] = repetition - read[kFirstTap + i] + (axis.taps - 1);
  }
  made.gemm.a = make_view(from, read, dims);
  return made;
}

}  // namespace

bool can_fold_upsampling(const Problem& problem) {
  return upsamples(problem) && !problem.transposed && !problem.map && problem.batch > 0 &&
         std::ranges::all_of(problem.axes, [&](const SpatialAxis& axis) {
           const auto [before, after] = margins_of(problem, axis);
           return axis.stride == 1 && (axis.dilation == 1 || axis.taps == 1) && before + after == 0;
         });
}

Problem folded_geometry(Problem problem) {
  problem.transposed = true;
  problem.padding_mode = PaddingMode::Zeros;
  for (SpatialAxis& axis : problem.axes) {
    axis = {.input = axis.input / axis.upsample,
            .output = axis.output,
            .taps = axis.taps + axis.upsample - 1,
            .stride = axis.upsample,
            .pad = axis.taps - 1 - axis.pad};
  }
  return problem;
}

Gemm fold_map(const Problem& problem, const SymbolicTensor& weights, const SymbolicTensor& folded) {
  auto [map, indices] = exchange("fold_weights", problem, weights, folded.sizes);
  map.c = make_view(folded, indices, map.dims);
  map.epilogue = plain_epilogue(accumulator_type(problem), folded.storage.type);
  return map;
}

EmptyMap unfold_map(const Problem& problem, const SymbolicTensor& folded) {
  const std::vector<int64_t> sizes = weights_sizes(problem);
  return exchange("unfold_weights", problem, folded, std::vector<Expr>(sizes.begin(), sizes.end()));
}

}  // namespace convjit
