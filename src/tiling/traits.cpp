#include "tiling/traits.h"
#include "support/arithmetic.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

namespace convjit {
namespace {

// Such an axis adds nothing to a misalignment.
bool starts_aligned(const Expr& index, const Expr& stride, int width) {
  return power_of_two_in(index->multiple, width) * power_of_two_in(stride->multiple, width) >= width;
}

bool fits(const View& view, const Expr& variable, int width, Masks masks) {
  // Most views have the variable as an axis of its own, beside axes that need no proof.
  const auto is_plain = [&](const Axis& axis) {
    if (axis.index != variable)
      return !uses(axis.index, variable) && starts_aligned(axis.index, axis.stride, width);
    return axis.stride == 1 && is_multiple(axis.extent, width);
  };
  if (std::ranges::count(view.axes, variable, &Axis::index) == 1 && std::ranges::all_of(view.axes, is_plain))
    return true;
  const Expr first = index_variable("piece", {.min = 0}) * width;
  const Expr lane = index_variable("lane", {0, width - 1});
  Expr start = 0;
  Expr distance = 0;
  for (const Axis& axis : view.axes) {
    const bool moves = uses(axis.index, variable);
    const Expr at_first = moves ? substitute(axis.index, {{variable, first}}) : axis.index;
    if (!starts_aligned(at_first, axis.stride, width)) start = start + at_first * axis.stride;
    if (!moves) continue;
    const Expr moved =
        axis.index == variable ? lane : substitute(axis.index, {{variable, first + lane}}) - at_first;
    distance = distance + moved * axis.stride;
    if (masks == Masks::Any || moved == 0 || axis.bound == Bound::Ignored) continue;
    if (moved != lane || !is_multiple(at_first, width) || !is_multiple(axis.extent, width)) return false;
  }
  return distance == lane && is_multiple(start, width);
}

// Every length divides 0.
Point segment_grains(const View& view, std::span<const Dim> dims) {
  Point grains(dims.size(), 0);
  for (int number = 1; number < view.segments; number++) {
    const Axis* along = view.segment_axis(number);
    for (size_t d = 0; d < dims.size(); d++) {
      if (along != nullptr && !uses(along->index, dims[d].index)) continue;
      grains[d] = std::gcd(grains[d], along == nullptr ? 1 : (along->index - dims[d].index)->multiple);
    }
  }
  return grains;
}

}  // namespace

int count_operations(std::span<const Expr> values) {
  constexpr int kDivision = 8;
  constexpr int kSpecialFunction = 6;  // Its unit takes a quarter of a warp in a cycle, beside other work.
  std::unordered_set<const Node*> seen;
  int count = 0;
  for (std::vector<Expr> left(values.begin(), values.end()); !left.empty();) {
    const Expr e = std::move(left.back());
    left.pop_back();
    if (e->operands.empty() || e->variability == Variability::Size || !seen.insert(e.get()).second) continue;
    count += e->op == Op::Div || e->op == Op::Sqrt ? kDivision
             : e->op == Op::QuickLogistic          ? 2 * kSpecialFunction
             : e->op == Op::QuickExp               ? kSpecialFunction
                                                   : 1;
    left.insert(left.end(), e->operands.begin(), e->operands.end());
  }
  return count;
}

int vector_width(const View& view, const Expr& variable, int limit, Masks masks) {
  int width = std::min(limit, std::max(1, view.storage.alignment / bytes(view.storage.type)));
  while (width > 1 && !fits(view, variable, width, masks)) width /= 2;
  return width;
}

int64_t stride_along(const View& view, const Expr& variable, int64_t steps) {
  // A step may lead far out of the tensor, and all such distances are alike.
  constexpr __int128 kFar = int64_t{1} << 56;
  __int128 distance = 0;
  for (const Axis& axis : view.axes) {
    if (!uses(axis.index, variable)) continue;
    const __int128 step =
        typical_at(axis.unmapped(), variable, steps) - typical_at(axis.unmapped(), variable, 0);
    distance += step * typical(axis.stride);
  }
  return static_cast<int64_t>(std::clamp(distance, -kFar, kFar));
}

ViewTraits view_traits(const View& view, std::span<const Dim> dims, int max_bytes) {
  ViewTraits traits{.element_bytes = bytes(view.storage.type)};
  traits.strides.reserve(dims.size());
  for (size_t i = 0; i < dims.size(); i++) {
    traits.strides.push_back(dims[i].extent == 1 ? 0 : stride_along(view, dims[i].index));
    // Pixels and taps may both be neighbours; the longer run is the useful one.
    if (traits.strides[i] == 1 &&
        (!traits.unit || typical(dims[i].extent) > typical(dims[*traits.unit].extent))) {
      traits.unit = static_cast<int>(i);
    }
  }
  traits.aligned_bytes = traits.vector_bytes = traits.element_bytes;
  if (traits.unit) {
    const Expr& variable = dims[*traits.unit].index;
    int aligned = vector_width(view, variable, max_bytes / traits.element_bytes, Masks::Any);
    for (const Input& segment : std::span(view.inputs).first(view.segments))
      aligned = vector_width(segment.view, variable, aligned, Masks::Any);
    for (int64_t run = 64; run > 2 && !dims[*traits.unit].parts.empty(); run /= 2) {
      if (run <= typical(dims[*traits.unit].extent) && stride_along(view, variable, run - 1) != run - 1)
        traits.unit_run = run / 2;
    }
    traits.aligned_bytes *= aligned;
    traits.vector_bytes *= vector_width(view, variable, aligned, Masks::One);
  }
  traits.pitch_bytes = 128;
  traits.row_bytes = std::min(max_bytes, view.storage.alignment);
  for (const Axis& axis : view.axes) {
    if (axis.stride == 0) continue;
    if (axis.stride != 1) {
      traits.row_bytes =
          static_cast<int>(power_of_two_in(axis.stride->multiple * traits.element_bytes, traits.row_bytes));
      traits.pitch_bytes =
          static_cast<int>(power_of_two_in(typical(axis.stride) * traits.element_bytes, traits.pitch_bytes));
    }
    traits.rank++;
    if (axis.position.defined()) traits.remapped = true;
    ViewTraits::Window window{.start = constant_term(axis.unmapped()), .extent = typical(axis.extent)};
    window.factors.reserve(dims.size());
    for (const Dim& dim : dims) {
      const std::optional<int64_t> factor = coefficient(axis.unmapped(), dim.index);
      // No tile holds several products of split operands, so it does not matter how their parts are found.
      if (factor || dim.kind == Kind::Piece) window.factors.push_back(std::abs(factor.value_or(0)));
    }
    if (window.factors.size() != dims.size()) {
      traits.affine = false;
    } else if (std::ranges::count_if(window.factors, [](int64_t f) { return f != 0; }) > 1) {
      traits.windows.push_back(std::move(window));
    }
  }
  traits.affine = traits.affine && !traits.remapped;
  // Decoding has a cost of its own in the models.
  if (view.is_computed() && is_float(view.value_type()))
    traits.operations = count_operations({&view.value, 1}) + 1;
  for (const Input& input : std::span(view.inputs).subspan(view.segments)) {
    const auto moves = [&](const Dim& dim) {
      return dim.kind == Kind::Pixel && stride_along(input.view, dim.index) != 0;
    };
    traits.reads_by_pixel = traits.reads_by_pixel || std::ranges::any_of(dims, moves);
  }
  if (view.segments != 0) traits.segment_grains = segment_grains(view, dims);
  return traits;
}

bool is_residual(const Gemm& gemm, const View& input) {
  return !input.needs_decoding() && !input.is_computed() && typical(input.storage.span) > 16 &&
         std::ranges::all_of(gemm.dims, [&](const Dim& dim) {
           return dim.role == Role::K || dim.extent == 1 || stride_along(input, dim.index) != 0;
         });
}

int64_t tile_elements(std::span<const Dim> dims, Operand operand, const Point& tile) {
  int64_t elements = 1;
  for (size_t i = 0; i < dims.size(); i++) elements *= spans(operand, dims[i].role) ? tile[i] : 1;
  return elements;
}

int64_t footprint(const ViewTraits& traits, std::span<const Dim> dims, Operand operand, const Point& tile,
                  Overlaps overlaps, std::span<const int> runs) {
  int64_t elements = tile_elements(dims, operand, tile);
  if (overlaps == Overlaps::Apart || traits.windows.empty()) return elements;
  for (const ViewTraits::Window& window : traits.windows) {
    int64_t apart = 1;
    int64_t reach = 0;
    int64_t common = 0;
    int64_t least = kUnbounded;
    for (size_t i = 0; i < dims.size(); i++) {
      if (window.factors[i] == 0 || tile[i] == 1) continue;
      apart *= tile[i];
      reach += window.factors[i] * (tile[i] - 1);
      common = std::gcd(common, window.factors[i]);
      least = std::min(least, window.factors[i]);
    }
    int64_t run_steps = 0;
    for (const int dim : runs) run_steps += window.factors[dim];
    if (common == least && run_steps <= common)
      elements = elements / apart * std::min(apart, reach / common + 1);
  }
  return elements;
}

}  // namespace convjit
