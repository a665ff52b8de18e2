#include "plan/buffer/operand.h"

#include <algorithm>

#include "outline/copies.h"
#include "plan/buffer/tile_format.h"
#include "plan/guard.h"
#include "plan/index_width.h"

namespace convjit {
namespace {

// The k dimensions whose tails only the other operand needs to mask, if structural zeros are allowed.
std::vector<int> optional_tails(const Frame& frame, Operand operand) {
  std::vector<int> dims;
  if (!frame.gemm.b || (operand == Operand::B && frame.gemm.b_sums)) return dims;
  const View& partner = frame.gemm.view(operand == Operand::A ? Operand::B : Operand::A);
  for (int d = 0; d < frame.nest.rank; d++) {
    const Dim& dim = frame.gemm.dims[d];
    if (dim.role != Role::K || !computes_past(frame, d) || bounds_tail(frame.gemm.view(operand), dim))
      continue;
    // Where neither operand's bounds do it, B keeps its mask.
    if (operand == Operand::A || bounds_tail(partner, dim)) dims.push_back(d);
  }
  return dims;
}

// A dot product's lanes cannot be masked by a range, so a mask on B's channels would split its loads into
// words. A's mask serves for both where B holds integers, none of which spoils a product with zero, or where
// the channel has an axis of B to itself, so that only zeros of block padding lie past it.
// The same keeps a dpas's blocks whole, on either side.
std::vector<int> harmless_tails(const Frame& frame, Operand operand) {
  const std::optional<Dot>& dot = frame.multiplier().dot;
  if (!frame.matrix() && (operand != Operand::B || !dot)) return {};
  const std::vector<Axis>& axes = frame.gemm.view(operand).axes;
  std::vector<int> dims;
  for (int d = 0; d < frame.nest.rank; d++) {
    const Dim& dim = frame.gemm.dims[d];
    if (dim.role != Role::K || dim.kind != Kind::Channel) continue;
    const bool alone = std::ranges::any_of(axes, [&](const Axis& axis) { return axis.index == dim.index; });
    if (alone || (dot && !is_float(dot->a))) dims.push_back(d);
  }
  return dims;
}

// In a halo, a dimension that shares its coordinate with another cannot be masked by itself, so its tail is
// left to the other operand's mask. TMA has no masks beyond the tensor's bounds, and may need all tails left
// so.
enum class Unmask : uint8_t { HaloTails, AllOptionalTails };

struct Staging {
  SharedTile tile;
  View view;
  bool unmasked_tail = false;
};

Staging stage(const Frame& frame, Operand operand, int level, Unmask unmask) {
  const std::vector<Dim>& dims = frame.gemm.dims;
  const View& whole = frame.gemm.view(operand);
  std::vector<int> unmasked = optional_tails(frame, operand);
  std::vector<int> runs;
  if (frame.matrix() && !(frame.planar_rows && operand == frame.multiplier().left))
    runs = {frame.digits[operand == frame.multiplier().left ? kRow : kColumn].modes[0].dim,
            frame.digits[kDepth].modes[0].dim};
  const std::vector<TileCoordinate> coordinates =
      tile_coordinates(guarded_operand(frame, whole, Reach::Tiles, unmasked), dims, operand,
                       frame.nest.tile(level), frame.tiling.overlaps, runs);
  std::erase_if(unmasked, [&](int dim) {
    const std::optional<int> at = coordinate_of(coordinates, dim);
    return unmask == Unmask::HaloTails && (!at || coordinates[*at].is_one_dimension());
  });
  View view = guarded_operand(frame, whole, Reach::Tiles, unmasked);
  const TileFormat format = format_for(frame, operand, view, coordinates);
  return {make_shared_tile(view, dims, coordinates, frame.coordinates(0, level), format,
                           slot_variable(view, frame.target)),
          std::move(view), !unmasked.empty()};
}

Result<TmaCopy> tma_copy(const Frame& frame, Operand operand, const Staging& staging, int level) {
  if (!frame.target.tma) return Rejection{};
  const View& view = staging.tile.global;
  if (view.is_computed() && (view.only_joins() || is_transformed(frame.gemm, frame.tiling, operand))) {
    Staging stored = staging;
    stored.tile.global.value = {};
    return tma_copy(frame, operand, stored, level);
  }
  if (!has_narrow_indices(frame, staging.view)) return reject("its coordinates pass 32 bits");
  if (view.segments != 0) return plan_segment_copies(staging.tile, frame.target);
  Result<TmaCopy> boxes = plan_box_copy(staging.tile, Way::Load, frame.target);
  if (boxes || staging.view.unfused.empty()) return boxes;
  return plan_im2col_copy(staging.tile, staging.view, frame, frame.coordinates(0, level));
}

}  // namespace

Result<OperandSource> plan_operand(const Frame& frame, Operand operand, StructuralZeros zeros) {
  const std::optional<Stage>& wanted = frame.tiling.stage_of(operand);
  const View& view = frame.gemm.view(operand);
  if (!wanted)
    return OperandSource{guarded_operand(frame, view, Reach::Products, harmless_tails(frame, operand)),
                         frame.position(0)};
  const int level = wanted->level;
  Staging staging = stage(frame, operand, level, Unmask::HaloTails);
  if (staging.tile.bytes > frame.target.shared_bytes)
    return reject("a buffer of {} takes {} bytes", view.storage.name, staging.tile.bytes);
  Result<TmaCopy> tma = tma_copy(frame, operand, staging, level);
  if (!tma && frame.target.tma && zeros == StructuralZeros::Allowed &&
      !optional_tails(frame, operand).empty()) {
    Staging unmasked = stage(frame, operand, level, Unmask::AllOptionalTails);
    tma = tma_copy(frame, operand, unmasked, level);
    if (tma) staging = std::move(unmasked);
  }
  SharedTile& staged = staging.tile;
  staged.rounds_to_tf32 =
      copy_rounds(frame.gemm, frame.multiplier(), operand, static_cast<bool>(tma), frame.target);
  Buffer buffer = make_buffer(frame,
                              {.level = level,
                               .asked_depth = wanted->depth,
                               .transformed = is_transformed(frame.gemm, frame.tiling, operand),
                               .multicast = is_multicast(frame.tiling, frame.nest, operand)},
                              staged, std::move(tma), Way::Load);
  return OperandSource{staged.tile, frame.position(level), std::move(staged), std::move(buffer),
                       staging.unmasked_tail};
}

}  // namespace convjit
