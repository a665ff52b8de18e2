// Chooses the layout of an operand's buffer: what the multiply can read, and the copy can write fastest.
#include <algorithm>

#include "plan/multiply/multiply.h"
#include "support/arithmetic.h"
#include "target/transfers.h"
#include "tiling/number_types.h"
#include "tiling/shape.h"

namespace convjit {
namespace {

constexpr int kWord = 4;           // bytes
constexpr int kChunk = 16;         // bytes
constexpr int kNarrowestCopy = 4;  // bytes of an asynchronous copy

std::vector<int> dims_of(const Layout& layout) {
  std::vector<int> dims;
  for (const Mode& mode : layout.modes) dims.push_back(mode.dim);
  return dims;
}

// Both sides have k innermost. The left one is cut into rows one instruction deep, so that a fragment is one
// block. Each lane reads its own row of the right one, and rows an odd number of chunks long keep lanes in
// different banks.
PatchFormat systolic_format(const MultiplyShape& shape, Operand operand, const View& view,
                            std::span<const PatchCoordinate> coordinates) {
  const bool is_left = operand == shape.left;
  PatchFormat format{
      .type = view.storage.type,
      .order = concat(dims_of(shape.digits[kDepth]), dims_of(shape.digits[is_left ? kRow : kColumn]))};
  const int64_t extent =
      coordinates[coordinate_of(coordinates, format.order[0]).value()].extent * bytes(format.type);
  if (is_left) format.row_bytes = kMatrixDepthBytes;
  if (!is_left && ceil_div(extent, kChunk) % 2 == 0) format.pad_bytes = kChunk;
  return format;
}

PatchFormat matrix_format(const Plan& plan, const Layout& outer, const Layout& depth, const View& view,
                          std::span<const PatchCoordinate> coordinates) {
  const int element = bytes(view.storage.type);
  const Dim& outer_dim = plan.gemm.dims[outer.modes[0].dim];
  const Dim& depth_dim = plan.gemm.dims[depth.modes[0].dim];
  const auto width = [&](const Dim& dim) {
    return stride_along(view, dim.index) == 1
               ? vector_width(view, dim.index, kChunk / element, false) * element
               : 0;
  };
  // Follow the tensor where it can be copied in wide pieces. Otherwise threads transpose it into rows of
  // channels, whose masks and addresses are the same all along a row.
  const int outer_width = width(outer_dim);
  const int depth_width = width(depth_dim);
  const bool taps_shift = std::any_of(plan.gemm.dims.begin(), plan.gemm.dims.end(),
                                      [](const Dim& dim) { return dim.kind == Kind::Tap; }) &&
                          outer_dim.kind == Kind::Pixel;
  const bool k_major = !reads_across_k(plan.nest.count(Binding::Rows), element) ||
                       (std::max(outer_width, depth_width) >= kNarrowestCopy
                            ? depth_width >= outer_width || taps_shift
                            : depth_dim.kind == Kind::Channel || outer_dim.kind != Kind::Channel);
  const Layout& along = k_major ? depth : outer;
  PatchFormat format{.type = view.storage.type, .order = dims_of(k_major ? outer : depth)};
  format.order.insert(format.order.begin(), along.modes[0].dim);
  for (const int dim : dims_of(along)) format.order.push_back(dim);

  const int64_t extent = coordinates[coordinate_of(coordinates, along.modes[0].dim).value()].extent * element;
  const int64_t used = along.modes[0].size * element;
  format.row_bytes = swizzled_row_bytes(extent);
  // An instruction steps over whole rows, unless it stays inside one.
  const bool inside_row =
      along.modes.size() == 1 && (extent == used || extent <= kBankRowBytes || kBankRowBytes % used == 0);
  if (!inside_row)
    format.row_bytes = static_cast<int>(std::max<int64_t>(power_of_two_in(used, kBankRowBytes), kChunk));
  if (inside_row && extent > used && extent > kBankRowBytes)
    format.row_bytes = std::max<int>(format.row_bytes, static_cast<int>(used));
  format.swizzled = format.row_bytes > kChunk;
  return format;
}

// Whether each lane of the operand's vectors is a word of its own, which a dot product sums over.
bool interleaves(const Plan& plan, const MultiplyShape& shape, Operand operand) {
  const Layout& columns = shape.digits[kColumn];
  return shape.dot && shape.digits[kDepth].size() == shape.dot->depth() && !columns.modes.empty() &&
         spans(operand, plan.gemm.dims[columns.modes[0].dim].role);
}

// For a buffer that lives in a core's caches: the lanes first, then channels, then the rest from
// the innermost loop outwards.
PatchFormat cached_format(const Plan& plan, const MultiplyShape& shape, Operand operand,
                          std::span<const PatchCoordinate> coordinates) {
  PatchFormat format{
      .type = buffer_type_on_cores(plan.gemm.view(operand), shape.factor_types[static_cast<int>(operand)])};
  std::vector<int> order = concat(dims_of(shape.digits[kDepth]), dims_of(shape.digits[kColumn]));
  for (const bool channels : {true, false}) {
    for (auto loop = plan.nest.loops.rbegin(); loop != plan.nest.loops.rend(); ++loop) {
      if ((plan.gemm.dims[loop->dim].kind == Kind::Channel) == channels) order.push_back(loop->dim);
    }
  }
  std::erase_if(order, [&](int dim) {
    return !coordinate_of(coordinates, dim) || !spans(operand, plan.gemm.dims[dim].role);
  });
  format.order = order;
  if (order.empty()) return format;
  if (interleaves(plan, shape, operand)) {
    format.row_bytes = kWord;
    return format;
  }

  const PatchCoordinate& first = coordinates[coordinate_of(coordinates, order[0]).value()];
  const auto row = static_cast<int>(first.extent * bytes(format.type));
  const auto used = static_cast<int>(plan.nest.tile(plan.nest.sum_level)[order[0]] * bytes(format.type));
  const bool along_lanes = first.is_one_dimension() && !shape.digits[kColumn].modes.empty() &&
                           shape.digits[kColumn].modes[0].dim == order[0];
  if (shape.dot && row < kChunk) {
    format.row_bytes = row;
  } else if (row > used && along_lanes && used % plan.target.vector_bytes == 0) {
    // Each register tile then reads a panel of its own, as one stream.
    format.row_bytes = used;
  } else if (row % ((row > used ? 2 : 16) * kCoreLineBytes) == 0) {
    // Few lines of each row are in use at a time, and rows an odd number of lines long reach all cache sets.
    format.pad_bytes = kCoreLineBytes;
  }
  return format;
}

PatchFormat vector_format(const Plan& plan, const MultiplyShape& shape, Operand operand, const View& view,
                          std::span<const PatchCoordinate> coordinates) {
  if (plan.target.lanes == 1) return cached_format(plan, shape, operand, coordinates);
  PatchFormat format{.type = view.storage.type};
  for (const int dim : concat(dims_of(shape.digits[kDepth]), dims_of(shape.digits[kColumn]))) {
    if (spans(operand, plan.gemm.dims[dim].role)) format.order.push_back(dim);
  }
  if (interleaves(plan, shape, operand)) {
    format.row_bytes = kWord;
    return format;
  }

  // If the fastest threads read different rows, rows an odd number of chunks long keep them in different
  // banks.
  const auto innermost = std::min_element(
      coordinates.begin(), coordinates.end(), [&](const PatchCoordinate& a, const PatchCoordinate& b) {
        const auto rank = [&](const PatchCoordinate& c) {
          return !format.order.empty() && c.factors[format.order[0]] != 0
                     ? -1
                     : std::abs(stride_along(view, plan.gemm.dims[c.carrier].index));
        };
        return rank(a) < rank(b);
      });
  for (const Mode& mode : plan.nest.layout(Binding::Threads).modes) {
    if (!spans(operand, plan.gemm.dims[mode.dim].role)) continue;
    const int64_t chunks = ceil_div(innermost->extent * bytes(format.type), kChunk);
    if (innermost->factors[mode.dim] == 0 && chunks % 2 == 0) format.pad_bytes = kChunk;
    break;
  }
  return format;
}

}  // namespace

PatchFormat format_for(const Plan& plan, const MultiplyShape& shape, Operand operand, const View& view,
                       std::span<const PatchCoordinate> coordinates) {
  if (shape.matrix && shape.matrix->rows == kSystolicRows)
    return systolic_format(shape, operand, view, coordinates);
  PatchFormat format = shape.matrix
                           ? matrix_format(plan, shape.digits[operand == shape.left ? kRow : kColumn],
                                           shape.digits[kDepth], view, coordinates)
                           : vector_format(plan, shape, operand, view, coordinates);
  if (view.needs_decoding()) format.type = plan.gemm.accumulator();
  if (plan.target.tile_copies) format.box_alignment = tile_limits::kSharedAlignment;
  return format;
}

}  // namespace convjit
