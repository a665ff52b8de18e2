#include "plan/result/bias_sum.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "tiling/traits.h"

namespace convjit {
namespace {

int64_t largest_divisor(int64_t count, int64_t most) {
  int64_t divisor = std::min(count, most);
  while (count % divisor != 0) divisor--;
  return divisor;
}

Gemm bias_gemm(const Frame& frame) {
  const Gemm& gemm = frame.gemm;
  const View& result = gemm.b_sums.value();
  Gemm map{.name = "sum_" + result.storage.name,
           .dims = gemm.dims,
           .a = gemm.b,
           .c = result,
           .epilogue = plain_epilogue(gemm.accumulator(), result.storage.type)};
  const Point tile = frame.nest.tile(frame.nest.body_level);
  for (int d = 0; d < frame.nest.rank; d++) {
    Dim& dim = map.dims[d];
    if (dim.role == Role::M) {
      dim.extent = ceil_div(dim.extent, tile[d]);
      map.c.axes.push_back({dim.index, 1, 0});
    }
    if (dim.role == Role::N) dim.role = Role::M;  // a map has no n
  }
  return map;
}

Tiling bias_tiling(const Frame& frame, const View& source) {
  const std::vector<Dim>& dims = frame.gemm.dims;
  const Target& target = frame.target;
  Point left = frame.nest.tile(frame.nest.body_level);
  std::vector<Split> inner;  // innermost first
  const auto take = [&](Binding binding, int dim, int64_t count) {
    if (count > 1) inner.push_back({dims[dim].name, count, binding});
    left[dim] /= count;
    return count;
  };
  const bool core = target.is_cpu();
  if (const std::optional<int> unit = view_traits(source, dims, target.vector_bytes).unit) {
    const int64_t lanes = target.vector_bytes / bytes(core ? frame.gemm.accumulator() : source.storage.type);
    take(dims[*unit].role != Role::K ? Binding::Columns
         : core                      ? Binding::Depth
                                     : Binding::Unroll,
         *unit, power_of_two_in(left[*unit], lanes));
  }
  // Threads take different sums before they take slices of the same ones, which keeps each one's sums few.
  int64_t threads = frame.outline.team_threads;
  for (const Binding binding : {Binding::Threads, Binding::Unroll}) {
    for (const Role role : {Role::N, Role::Batch, Role::K}) {
      for (int d = frame.nest.rank - 1; d >= 0; d--) {
        if (dims[d].role != role) continue;
        if (binding == Binding::Threads) {
          threads /= take(binding, d, largest_divisor(left[d], threads));
        } else {
          take(binding, d, left[d]);
        }
      }
    }
  }
  Tiling tiling{.loops = {frame.tiling.loops.begin(), frame.tiling.loops.begin() + frame.nest.body_level},
                .reduction = frame.tiling.reduction};
  tiling.loops.insert(tiling.loops.end(), inner.rbegin(), inner.rend());
  return tiling;
}

}  // namespace

Result<Frame> bias_sum_frame(const Frame& frame, const View& source) {
  Result<Frame> map =
      make_frame(bias_gemm(frame), bias_tiling(frame, source), frame.target, frame.outline.team_threads);
  if (map) std::copy_n(frame.loops.begin(), frame.nest.body_level, map->loops.begin());
  return map;
}

Expr bias_sum_is_active(const Frame& frame) {
  const std::vector<Expr> origin = frame.coordinates(0, frame.nest.body_level);
  Expr active = boolean(true);
  for (int d = 0; d < frame.nest.rank; d++) {
    if (frame.gemm.dims[d].role == Role::M) active = active & equal(origin[d], 0);
  }
  return active;
}

bool bias_sum_follows(const Frame& frame) {
  const std::optional<Stage>& stage = frame.tiling.stage_of(Operand::B);
  return frame.target.is_cpu() && (!stage || stage->level <= frame.nest.sum_level);
}

}  // namespace convjit
