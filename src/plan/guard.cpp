#include "plan/guard.h"

#include <algorithm>

#include "gemm/tensor.h"

namespace convjit {
namespace {

bool bounds_tail(const Axis& axis, const Dim& dim) {
  const std::optional<int64_t> factor = coefficient(axis.index, dim.index);
  if (axis.bound == Bound::Ignored || factor.value_or(0) <= 0) return false;
  const int64_t least = (axis.index - dim.index * *factor)->range.min;
  return least > -kUnbounded && evaluate(axis.extent <= dim.extent * *factor + least) != 0;
}

// An axis over the tile inside a loop: `slope * variable + lowest` and up to `reach` more.
struct Sweep {
  int64_t slope = 0;
  Expr lowest;
  int64_t reach = 0;
};

std::optional<Sweep> sweep(const Frame& frame, const Axis& axis, int level) {
  std::vector<Expr> origin = frame.coordinates(0, level);
  Point tile = frame.nest.tile(level);
  if (frame.tiling.cluster > 1) {
    // The blocks of a cluster must take the same steps, so their tiles count as one.
    const int shared = frame.nest.walk_level - 1;
    const NestLoop& loop = frame.nest.loops[shared];
    origin[loop.dim] = origin[loop.dim] - frame.loops[shared].variable * loop.step;
    tile[loop.dim] += (loop.count - 1) * loop.step;
  }
  const int swept = frame.nest.loops[level].dim;
  Sweep result;
  ExprMap<Expr> corner;
  for (int d = 0; d < frame.nest.rank; d++) {
    const Dim& dim = frame.gemm.dims[d];
    const std::optional<int64_t> factor = coefficient(axis.index, dim.index);
    if (!factor || (*factor != 0 && d != swept && dim.role == Role::K)) return std::nullopt;
    if (d == swept) result.slope = *factor;
    corner[dim.index] = origin[d] + (d != swept && *factor < 0 ? tile[d] - 1 : 0);
    if (d != swept) result.reach += std::abs(*factor) * (tile[d] - 1);
  }
  if (result.slope == 0) return std::nullopt;
  result.lowest = substitute(axis.index, corner);
  return result;
}

bool is_result(const Frame& frame, const View& view) {
  const Storage& c = frame.gemm.c.storage;
  return view.storage.argument == c.argument && view.storage.start == c.start;
}

// A CPU's thread is alone in its block, so it may end its loops where it likes.
bool trims(const Frame& frame) { return frame.target.is_cpu(); }

void narrow(Frame& frame, int level, int operand, Axis& axis) {
  const std::optional<Sweep> found = axis.is_checked() ? sweep(frame, axis, level) : std::nullopt;
  if (!found) return;
  const Bounds bounds = bounds_over(axis.index, frame.gemm.dims);
  if (evaluate(max(0 - bounds.min, bounds.max - axis.extent + 1) <= found->reach) != 0) return;

  const Expr highest = found->lowest + found->reach;
  const auto turns = [&](const Expr& distance) { return ceil_div(max(distance, 0), std::abs(found->slope)); };
  Counter& loop = frame.loops[level];
  loop.begin = max(loop.begin, turns(found->slope > 0 ? 0 - highest : found->lowest - axis.extent + 1));
  loop.end = min(loop.end, turns(found->slope > 0 ? axis.extent - found->lowest : highest + 1));
  if (found->reach > 0) return;
  const std::optional<Stage>& stage = frame.tiling.stage[operand];
  const bool read_earlier =
      (stage && stage->level <= level) || frame.tiling.hold[operand].value_or(level + 1) <= level;
  axis.bound = read_earlier ? Bound::Checked : Bound::Ignored;
}

// It is masked along the dimensions that are `exact`. Along the others it only stays inside its tensor, as
// its inputs do along all.
View guarded(const Frame& frame, View view, Reach reach, const std::function<bool(int dim)>& exact) {
  std::vector<Axis> tails;
  for (int d = 0; d < frame.nest.rank; d++) {
    const Dim& dim = frame.gemm.dims[d];
    if (!(reach == Reach::Tiles ? overhangs(frame, d) : computes_past(frame, d))) continue;
    if (exact(d) && !bounds_tail(view, dim)) {
      tails.push_back({dim.index, dim.extent, 0});
      continue;
    }
    for (Axis& axis : view.axes) {
      // Block padding may already cover the overhang.
      const bool padded = axis.index == dim.index && as_constant(dim.extent) &&
                          as_constant(axis.extent) >= frame.nest.tile(0)[d];
      if (axis.bound == Bound::Inside && uses(axis.index, dim.index) && !padded) axis.bound = Bound::Checked;
    }
  }
  view.axes.insert(view.axes.end(), tails.begin(), tails.end());
  for (Input& input : view.inputs)
    input.view = guarded(frame, std::move(input.view), reach, [](int /*dim*/) { return false; });
  return view;
}

}  // namespace

bool overhangs(const Frame& frame, int dim) {
  const Expr& extent = frame.gemm.dims[dim].extent;
  for (const NestLoop& loop : frame.nest.loops) {
    if (loop.dim == dim)
      return loop.rest ? !is_multiple(extent, loop.step) : extent != loop.step * loop.count;
  }
  return false;
}

bool computes_past(const Frame& frame, int dim) {
  if (!overhangs(frame, dim)) return false;
  for (int level = frame.nest.body_level - 1; level >= frame.nest.walk_level && trims(frame); level--) {
    const NestLoop& loop = frame.nest.loops[level];
    if (loop.dim == dim) return !is_multiple(frame.gemm.dims[dim].extent, loop.step);
  }
  return true;
}

Frame with_trimmed_loops(Frame frame) {
  for (int level = frame.nest.walk_level; level < frame.nest.body_level && trims(frame); level++) {
    const NestLoop& loop = frame.nest.loops[level];
    if (loop.rest || !overhangs(frame, loop.dim)) continue;
    const Expr left = frame.gemm.dims[loop.dim].extent - frame.coordinates(0, level)[loop.dim];
    frame.loops[level].end = min(frame.loops[level].end, ceil_div(max(left, 0), loop.step));
  }
  return frame;
}

View guarded_input(const Frame& frame, const View& view, Reach reach) {
  // The result's old values are read only where this thread will write: others may be writing the rest.
  if (is_result(frame, view)) {
    View result = guarded_result(frame, frame.gemm.c, reach);
    result.storage = view.storage;
    return result;
  }
  return guarded(frame, view, reach, [](int /*dim*/) { return false; });
}

bool bounds_tail(const View& view, const Dim& dim) {
  return std::ranges::any_of(view.axes, [&](const Axis& axis) { return bounds_tail(axis, dim); });
}

View guarded_operand(const Frame& frame, const View& view, Reach reach, const std::vector<int>& unmasked) {
  return guarded(frame, view, reach, [&](int dim) {
    return frame.gemm.dims[dim].role == Role::K && computes_past(frame, dim) &&
           std::ranges::count(unmasked, dim) == 0;
  });
}

View guarded_result(const Frame& frame, const View& view, Reach reach) {
  return guarded(frame, view, reach, [&](int dim) { return frame.gemm.dims[dim].role != Role::K; });
}

Frame without_empty_taps(Frame frame) {
  // The two warps of dpasw need the same loops in every block.
  if (frame.matrix() && frame.matrix()->opcode == MatrixOpcode::Dpasw) return frame;
  const int first =
      std::max(frame.nest.sum_level, frame.tiling.reduction == Reduction::Whole ? 0 : frame.nest.steps_level);
  for (int level = first; level < frame.nest.body_level; level++) {
    const NestLoop& loop = frame.nest.loops[level];
    const bool all_taps = frame.gemm.dims[loop.dim].kind == Kind::Tap &&
                          frame.nest.tile(level)[loop.dim] == frame.nest.tile(0)[loop.dim];
    const bool pixels = frame.gemm.dims[loop.dim].kind == Kind::Pixel && trims(frame);
    if (loop.step != 1 || !(all_taps || pixels)) continue;
    for (int operand = 0; operand < 2; operand++) {
      std::optional<View>& view = operand == 0 ? frame.gemm.a : frame.gemm.b;
      for (size_t a = 0; view && a < view->axes.size(); a++) narrow(frame, level, operand, view->axes[a]);
    }
  }
  return frame;
}

}  // namespace convjit
