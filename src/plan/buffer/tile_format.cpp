#include "plan/buffer/tile_format.h"

#include <algorithm>

#include "outline/copies.h"
#include "support/arithmetic.h"
#include "tiling/number_types.h"
#include "tiling/shape.h"

namespace convjit {
namespace {

constexpr int kWord = 4;  // bytes

std::vector<int> dims_of(const Layout& layout) {
  std::vector<int> dims;
  for (const Mode& mode : layout.modes) dims.push_back(mode.dim);
  return dims;
}

// Both sides have k innermost. The left one is cut into rows one instruction deep, so that a fragment is one
// block. Each lane reads its own row of the right one.
TileFormat systolic_format(const Frame& frame, Operand operand, const View& view,
                           std::span<const TileCoordinate> coordinates) {
  const bool is_left = operand == frame.multiplier().left;
  TileFormat format{
      .type = view.matrix_type(),
      .order = concat(dims_of(frame.digits[kDepth]), dims_of(frame.digits[is_left ? kRow : kColumn]))};
  const int64_t extent =
      coordinates[coordinate_of(coordinates, format.order[0]).value()].extent * bytes(format.type);
  // Each load has its own mask and address, which take longer than the further stores.
  format.transposing = Transposing::VectorsToWords;
  if (is_left) format.row_bytes = frame.matrix()->depth_bytes;
  // The threads that copy the parts of one row then write to different banks.
  format.pad_bytes = is_left ? kBankRowBytes : bank_padding(extent);
  return format;
}

TileFormat matrix_format(const Frame& frame, Operand operand, const View& view,
                         std::span<const TileCoordinate> coordinates) {
  if (const std::optional<PlanarRows>& rows = frame.planar_rows; rows && operand == frame.multiplier().left)
    return {.type = view.matrix_type(), .order = {rows->along, rows->across}, .odd_bytes = rows->odd_bytes};
  const Layout& outer = frame.digits[operand == frame.multiplier().left ? kRow : kColumn];
  const Layout& depth = frame.digits[kDepth];
  const int element = bytes(view.matrix_type());
  const auto run = [&](const Layout& digits) {
    const Dim& dim = frame.gemm.dims[digits.modes[0].dim];
    if (stride_along(view, dim.index) != 1) return ReadDim{dim};
    return ReadDim{dim, vector_width(view, dim.index, kChunkBytes / element, Masks::Any) * element};
  };
  const bool k_major = is_k_major(frame.gemm, frame.multiplier(), operand, run(outer), run(depth));
  const Layout& along = k_major ? depth : outer;
  TileFormat format{.type = view.matrix_type(), .order = dims_of(k_major ? outer : depth)};
  format.order.insert(format.order.begin(), along.modes[0].dim);
  for (const int dim : dims_of(along)) format.order.push_back(dim);

  const int64_t extent = coordinates[coordinate_of(coordinates, along.modes[0].dim).value()].extent * element;
  const int64_t used = along.modes[0].size * element;
  format.row_bytes = swizzled_row_bytes(extent);
  // An instruction steps over whole rows, unless it stays inside one.
  const bool inside_row =
      along.modes.size() == 1 && (extent == used || extent <= kBankRowBytes || kBankRowBytes % used == 0);
  if (!inside_row)
    format.row_bytes = static_cast<int>(std::max<int64_t>(power_of_two_in(used, kBankRowBytes), kChunkBytes));
  if (inside_row && extent > used && extent > kBankRowBytes)
    format.row_bytes = std::max<int>(format.row_bytes, static_cast<int>(used));
  format.swizzled = format.row_bytes > kChunkBytes;
  if (transposes_vectors(view, frame.multiplier())) format.transposing = Transposing::VectorsToVectors;
  return format;
}

// Whether each lane of the operand's vectors is a word of its own, which a dot product sums over.
bool interleaves(const Frame& frame, Operand operand) {
  const Layout& columns = frame.digits[kColumn];
  return frame.multiplier().dot && frame.digits[kDepth].size() == frame.multiplier().dot->depth() &&
         !columns.modes.empty() && spans(operand, frame.gemm.dims[columns.modes[0].dim].role);
}

// For a buffer that lives in a core's caches: the lanes first, then channels, then the rest from
// the innermost loop outwards.
TileFormat cached_format(const Frame& frame, Operand operand, std::span<const TileCoordinate> coordinates) {
  TileFormat format{.type = buffer_type_on_cores(frame.gemm.view(operand),
                                                 factor_type(frame.gemm, frame.multiplier().dot, operand))};
  std::vector<int> order = concat(dims_of(frame.digits[kDepth]), dims_of(frame.digits[kColumn]));
  for (const bool channels : {true, false}) {
    for (auto loop = frame.nest.loops.rbegin(); loop != frame.nest.loops.rend(); ++loop) {
      if ((frame.gemm.dims[loop->dim].kind == Kind::Channel) == channels) order.push_back(loop->dim);
    }
  }
  std::erase_if(order, [&](int dim) {
    return !coordinate_of(coordinates, dim) || !spans(operand, frame.gemm.dims[dim].role);
  });
  format.order = order;
  if (order.empty()) return format;
  if (interleaves(frame, operand)) {
    format.row_bytes = kWord;
    return format;
  }

  const TileCoordinate& first = coordinates[coordinate_of(coordinates, order[0]).value()];
  const auto row = static_cast<int>(first.extent * bytes(format.type));
  const auto used = static_cast<int>(frame.nest.tile(frame.nest.sum_level)[order[0]] * bytes(format.type));
  const bool along_lanes = first.is_one_dimension() && !frame.digits[kColumn].modes.empty() &&
                           frame.digits[kColumn].modes[0].dim == order[0];
  if (frame.multiplier().dot && row < kChunkBytes) {
    format.row_bytes = row;
  } else if (row > used && along_lanes && used % frame.target.vector_bytes == 0) {
    // Each register tile then reads a panel of its own, as one stream.
    format.row_bytes = used;
  } else if (row % ((row > used ? 2 : 16) * kCoreLineBytes) == 0) {
    // Few lines of each row are in use at a time, and rows an odd number of lines long reach all cache sets.
    format.pad_bytes = kCoreLineBytes;
  }
  return format;
}

TileFormat vector_format(const Frame& frame, Operand operand, const View& view,
                         std::span<const TileCoordinate> coordinates) {
  if (frame.target.is_cpu()) return cached_format(frame, operand, coordinates);
  TileFormat format{.type = view.storage.type};
  for (const int dim : concat(dims_of(frame.digits[kDepth]), dims_of(frame.digits[kColumn]))) {
    if (spans(operand, frame.gemm.dims[dim].role)) format.order.push_back(dim);
  }
  if (interleaves(frame, operand)) {
    format.row_bytes = kWord;
    return format;
  }

  // Rows are padded if the fastest threads read different ones.
  const auto innermost = std::min_element(
      coordinates.begin(), coordinates.end(), [&](const TileCoordinate& a, const TileCoordinate& b) {
        const auto rank = [&](const TileCoordinate& c) {
          return !format.order.empty() && c.factors[format.order[0]] != 0
                     ? -1
                     : std::abs(stride_along(view, frame.gemm.dims[c.carrier].index));
        };
        return rank(a) < rank(b);
      });
  for (const Mode& mode : frame.nest.layout(Binding::Threads).modes) {
    if (!spans(operand, frame.gemm.dims[mode.dim].role)) continue;
    if (innermost->factors[mode.dim] == 0)
      format.pad_bytes = bank_padding(innermost->extent * bytes(format.type));
    break;
  }
  return format;
}

}  // namespace

TileFormat format_for(const Frame& frame, Operand operand, const View& view,
                      std::span<const TileCoordinate> coordinates) {
  TileFormat format = !frame.matrix()                 ? vector_format(frame, operand, view, coordinates)
                      : frame.matrix()->is_systolic() ? systolic_format(frame, operand, view, coordinates)
                                                      : matrix_format(frame, operand, view, coordinates);
  // A core's vectors need no alignment, and whole ones around a row of taps would hold mostly zeros.
  const auto is_tap = [&](const TileCoordinate& c) {
    const Kind kind = frame.gemm.dims[c.carrier].kind;
    return kind == Kind::Tap || kind == Kind::Phase;
  };
  format.may_widen =
      !frame.target.is_cpu() || operand == Operand::A || std::ranges::none_of(coordinates, is_tap);
  if (!suits_matrices(view)) format.type = frame.gemm.accumulator();
  if (frame.target.tma) format.box_alignment = tma_limits::kSharedAlignment;
  return format;
}

}  // namespace convjit
