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

}  // namespace

Gemm rider_gemm(const Plan& plan) {
  const Gemm& gemm = plan.gemm;
  const View& result = gemm.b_sums.value();
  Gemm map{.name = "sum_" + result.storage.name,
           .dims = gemm.dims,
           .a = gemm.b,
           .c = result,
           .epilogue = plain_epilogue(gemm.accumulator(), result.storage.type)};
  const Point tile = plan.nest.tile(plan.nest.body_level);
  for (int d = 0; d < plan.nest.rank; d++) {
    Dim& dim = map.dims[d];
    if (dim.role == Role::M) {
      dim.extent = ceil_div(dim.extent, tile[d]);
      map.c.axes.push_back({dim.index, 1, 0});
    }
    if (dim.role == Role::N) dim.role = Role::M;  // a map has no n
  }
  return map;
}

Tiling rider_tiling(const Plan& plan, const View& source) {
  const std::vector<Dim>& dims = plan.gemm.dims;
  const Target& target = plan.target;
  Point left = plan.nest.tile(plan.nest.body_level);
  std::vector<Split> inner;  // innermost first
  const auto take = [&](Binding binding, int dim, int64_t count) {
    if (count > 1) inner.push_back({dims[dim].name, count, binding});
    left[dim] /= count;
    return count;
  };
  const bool core = target.max_threads == 1;
  if (const std::optional<int> unit = view_traits(source, dims, target.vector_bytes).unit) {
    const int64_t lanes = target.vector_bytes / bytes(core ? plan.gemm.accumulator() : source.storage.type);
    take(dims[*unit].role != Role::K ? Binding::Columns
         : core                      ? Binding::Depth
                                     : Binding::Unroll,
         *unit, power_of_two_in(left[*unit], lanes));
  }
  // Threads take different sums before they take slices of the same ones, which keeps each one's sums few.
  int64_t threads = plan.threads.per_team;
  for (const Binding binding : {Binding::Threads, Binding::Unroll}) {
    for (const Role role : {Role::N, Role::Batch, Role::K}) {
      for (int d = plan.nest.rank - 1; d >= 0; d--) {
        if (dims[d].role != role) continue;
        if (binding == Binding::Threads) {
          threads /= take(binding, d, largest_divisor(left[d], threads));
        } else {
          take(binding, d, left[d]);
        }
      }
    }
  }
  Tiling tiling{.loops = {plan.tiling.loops.begin(), plan.tiling.loops.begin() + plan.nest.body_level},
                .reduction = plan.tiling.reduction};
  tiling.loops.insert(tiling.loops.end(), inner.rbegin(), inner.rend());
  return tiling;
}

Expr rider_is_active(const Plan& plan) {
  const std::vector<Expr> origin = plan.coordinates(0, plan.nest.body_level);
  Expr active = boolean(true);
  for (int d = 0; d < plan.nest.rank; d++) {
    if (plan.gemm.dims[d].role == Role::M) active = active & equal(origin[d], 0);
  }
  return active;
}

bool rider_follows(const Plan& plan) {
  const std::optional<Stage>& stage = plan.tiling.stage[static_cast<int>(Operand::B)];
  return plan.target.max_threads == 1 && (!stage || stage->level <= plan.nest.sum_level);
}

}  // namespace convjit
