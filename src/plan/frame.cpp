#include "plan/frame.h"

#include "tiling/shape.h"

namespace convjit {
namespace {

Expr counter(const std::string& name, const Expr& end) {
  return end == 1 ? Expr(0)
                  : index_variable(name, {0, end->range.max == kUnbounded ? kUnbounded : end->range.max - 1});
}

}  // namespace

std::vector<Expr> Frame::coordinates(int outer, int inner) const {
  std::vector<Expr> values(nest.rank, 0);
  for (int i = outer; i < inner; i++)
    values[nest.loops[i].dim] = values[nest.loops[i].dim] + loops[i].variable * nest.loops[i].step;
  return values;
}

Position Frame::position(int level) const {
  Position position{.base = coordinates(level, static_cast<int>(loops.size()))};
  for (const Dim& dim : gemm.dims) position.variables.push_back(dim.index);
  return position;
}

Result<Frame> make_frame(Gemm gemm, Tiling tiling, const Target& target, int team_threads) {
  const Result<Nest> nest = resolve(gemm, tiling);
  if (!nest) return nest.rejection();
  Result<Outline> outline = make_outline(gemm, tiling, *nest, target);
  if (!outline) return outline.rejection();
  outline->team_threads = std::max(outline->team_threads, team_threads);
  Frame frame{with_functions_of(std::move(gemm), target),
              std::move(tiling),
              *nest,
              target,
              std::move(*outline),
              {nest->layout(Binding::Rows), nest->layout(Binding::Columns), nest->layout(Binding::Depth)}};
  if (frame.matrix()) {
    const Operand left = frame.multiplier().left;
    const View& view = frame.gemm.view(left);
    if (frame.multiplier().gathers()) {
      frame.planar_rows =
          planar_rows(frame.multiplier(), left, *nest,
                      view_traits(view, frame.gemm.dims, target.vector_bytes), frame.gemm.dims);
    }
    const bool along_rows = frame.planar_rows && frame.gemm.dims[frame.planar_rows->along].role != Role::K;
    frame.fragments =
        fragments_of(*frame.matrix(), static_cast<int>(nest->count(Binding::Columns)), view.matrix_type(),
                     along_rows ? LaneRows::Neighbours : LaneRows::EightApart);
    if (!compose(frame.fragments.sum.threads, frame.digits) ||
        !compose(frame.fragments.sum.values, frame.digits))
      return reject("the columns' loops do not line up with groups of 8");
  }
  frame.member = counter("member", frame.outline.team_threads / frame.multiplier().threads);
  frame.lane = counter("lane", frame.multiplier().threads);
  int64_t members = nest->count(Binding::Threads);
  for (const NestLoop& loop : nest->loops) {
    const Dim& dim = frame.gemm.dims[loop.dim];
    const Expr end = loop.rest ? ceil_div(dim.extent, loop.step) : loop.count;
    Expr variable = is_sequential(loop.binding) ? counter(dim.name, end) : 0;
    if (loop.binding == Binding::Threads) variable = frame.member / (members /= loop.count) % loop.count;
    frame.loops.push_back({variable, 0, end});
  }
  return frame;
}

}  // namespace convjit
