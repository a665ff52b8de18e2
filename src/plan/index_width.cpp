#include "plan/index_width.h"

#include <algorithm>

#include "gemm/bounds.h"

namespace convjit {
namespace {

// Some room is left for the constants that unrolled accesses add.
constexpr int64_t kLimit = (int64_t{1} << 31) - (1 << 20);

bool below(const Expr& value, int64_t limit) { return evaluate(value < limit) != 0; }

struct Coverage {
  std::vector<Dim> dims;  // with the extents that the tiles cover
  Expr turns = 1;         // of the loops outside a step
};

Coverage coverage_of(const Frame& frame) {
  Coverage covered{frame.gemm.dims};
  for (int i = static_cast<int>(frame.nest.loops.size()) - 1; i >= 0; i--) {
    const NestLoop& loop = frame.nest.loops[i];
    const Expr count = loop.rest ? ceil_div(frame.gemm.dims[loop.dim].extent, loop.step) : loop.count;
    covered.dims[loop.dim].extent = count * loop.step;
    if (i < frame.nest.steps_level) covered.turns = covered.turns * count;
  }
  return covered;
}

bool is_narrow(const Expr& index, std::span<const Dim> dims) {
  const Bounds bounds = bounds_over(index, dims);
  return below(0 - bounds.min, kLimit) && below(bounds.max, kLimit);
}

// Sums and products may wrap on their way to a result that fits, but what is divided may not.
bool has_narrow_dividends(const Expr& e, std::span<const Dim> dims) {
  if (e->variability == Variability::Size) return true;
  const bool divides_sum = (e->op == Op::Div || e->op == Op::Mod) && e->operands[0]->op == Op::Sum;
  if (divides_sum && !is_narrow(e->operands[0], dims)) return false;
  return std::ranges::all_of(e->operands, [&](const Expr& part) { return has_narrow_dividends(part, dims); });
}

bool has_narrow_indices(const View& view, std::span<const Dim> dims) {
  return std::ranges::all_of(view.axes, [&](const Axis& axis) {
    return is_narrow(axis.index, dims) && has_narrow_dividends(axis.index, dims);
  });
}

}  // namespace

bool has_narrow_indices(const Frame& frame, const View& view) {
  return has_narrow_indices(view, coverage_of(frame).dims);
}

int index_bits(const Frame& frame, const Expr& partial_bytes) {
  if (frame.target.index_bits == 64) return 64;
  Coverage covered = coverage_of(frame);
  bool fits = below(covered.turns, kLimit / 2) &&
              std::ranges::all_of(covered.dims, [](const Dim& dim) { return below(dim.extent, kLimit / 2); });
  const auto measure = [&](const View& view) {
    // Offsets into fp4 are counted in elements before they are halved.
    fits = fits && below(view.storage.span, view.storage.type == Scalar::E2M1 ? kLimit / 2 : kLimit) &&
           has_narrow_indices(view, covered.dims);
  };
  frame.gemm.visit_views(measure);
  if (const std::optional<ExactSum>& exact = frame.gemm.epilogue.exact) {
    covered.dims.insert(covered.dims.end(), exact->dims.begin(), exact->dims.end());
    exact->a.visit(measure);
    exact->b.visit(measure);
  }
  return fits && below(partial_bytes, kLimit) ? 32 : 64;
}

}  // namespace convjit
