#include "plan/buffer/operand.h"

#include <algorithm>

#include "plan/buffer/copy.h"
#include "plan/guard.h"
#include "plan/index_width.h"

namespace convjit {
namespace {

// Whether something may be read at `level`, with all that the loops inside it will need.
std::optional<Rejection> check_level(const Plan& plan, Operand operand, int level) {
  const Nest& nest = plan.nest;
  const bool cut =
      plan.tiling.reduction != Reduction::Whole && level > nest.k_level && level < nest.steps_level;
  if (level > nest.body_level || (level != nest.blocks_level && level < nest.walk_level) || cut) {
    return reject(
        "an operand can be read inside the blocks, inside the walk, or inside a loop that 'sum' does not "
        "cut");
  }
  for (int i = level; i < nest.body_level; i++) {
    if (spans(operand, nest.loops[i].role) && nest.loops[i].rest &&
        !as_constant(plan.gemm.dims[nest.loops[i].dim].extent)) {
      return reject("a buffer cannot hold all of {}, whose size varies",
                    plan.gemm.dims[nest.loops[i].dim].name);
    }
  }
  return std::nullopt;
}

struct Staged {
  Patch patch;
  View view;
  bool unmasked_tail = false;
};

// The k dimensions whose tails only the other operand needs to mask, if NaN may spread.
std::vector<int> optional_tails(const Plan& plan, Operand operand) {
  std::vector<int> dims;
  if (!plan.gemm.b || (operand == Operand::B && plan.gemm.b_sums)) return dims;
  const View& partner = plan.gemm.view(operand == Operand::A ? Operand::B : Operand::A);
  for (int d = 0; d < plan.nest.rank; d++) {
    const Dim& dim = plan.gemm.dims[d];
    if (dim.role != Role::K || !computes_past(plan, d) || bounds_tail(plan.gemm.view(operand), dim)) continue;
    // Where neither operand's bounds do it, B keeps its mask.
    if (operand == Operand::A || bounds_tail(partner, dim)) dims.push_back(d);
  }
  return dims;
}

// A dot product's lanes cannot be masked by a range, so a mask on B's channels would split its loads into
// words. A's mask serves for both where B holds integers, none of which spoils a product with zero, or where
// the channel has an axis of B to itself, so that only zeros of block padding lie past it.
std::vector<int> harmless_tails(const Plan& plan, const MultiplyShape& shape, Operand operand) {
  if (operand != Operand::B || !shape.dot) return {};
  const std::vector<Axis>& axes = plan.gemm.view(operand).axes;
  std::vector<int> dims;
  for (int d = 0; d < plan.nest.rank; d++) {
    const Dim& dim = plan.gemm.dims[d];
    if (dim.role != Role::K || dim.kind != Kind::Channel) continue;
    const bool alone = std::ranges::any_of(axes, [&](const Axis& axis) { return axis.index == dim.index; });
    if (alone || !is_float(shape.dot->a)) dims.push_back(d);
  }
  return dims;
}

// A tail whose dimension shares a coordinate cannot be masked. With `relaxed`, none is that need not be.
Staged stage(const Plan& plan, const MultiplyShape& shape, Operand operand, int level, const Expr& slot,
             bool relaxed) {
  const std::vector<Dim>& dims = plan.gemm.dims;
  const Point tile = plan.nest.tile(level);
  std::vector<int> unmasked = optional_tails(plan, operand);
  std::vector<int> runs;
  if (shape.matrix)
    runs = {shape.digits[operand == shape.left ? kRow : kColumn].modes[0].dim,
            shape.digits[kDepth].modes[0].dim};
  const std::vector<PatchCoordinate> coordinates = patch_coordinates(
      guarded(plan, plan.gemm.view(operand), false, unmasked), dims, operand, tile, plan.tiling.halo, runs);
  std::erase_if(unmasked, [&](int dim) {
    const std::optional<int> at = coordinate_of(coordinates, dim);
    return !relaxed && (!at || coordinates[*at].is_one_dimension());
  });
  View view = guarded(plan, plan.gemm.view(operand), false, unmasked);
  const PatchFormat format = format_for(plan, shape, operand, view, coordinates);
  return {make_patch(view, dims, coordinates, plan.coordinates(0, level), format, slot, true),
          std::move(view), !unmasked.empty()};
}

Result<TileCopy> tile_copy(const Plan& plan, const Staged& staged, int level) {
  if (staged.view.needs_decoding()) return reject("its elements need decoding");
  if (!has_narrow_indices(plan, staged.view)) return reject("its coordinates pass 32 bits");
  Result<TileCopy> boxes = plan_box_copy(staged.patch, Way::Load);
  if (boxes || staged.view.unfused.empty()) return boxes;
  return plan_im2col_copy(staged.patch, staged.view, plan.gemm.dims, plan.coordinates(0, level));
}

// Matrix instructions truncate f32 to tf32, which would shrink every result, so something must round first.
// The copy into a buffer does it once for all warps, and TMA does it for nothing. Where operands pass through
// registers it is done there instead, if that keeps cp.async, or keeps B exact for the bias gradient.
bool copy_rounds(const Plan& plan, const MultiplyShape& shape, Operand operand, bool by_tile_copy) {
  if (!shape.matrix || plan.gemm.view(operand).storage.type != Scalar::F32) return false;
  if (!shape.matrix->left) return true;
  return (by_tile_copy || !plan.target.async_copies) && !(operand == Operand::B && plan.gemm.b_sums);
}

}  // namespace

Result<OperandSource> plan_operand(Plan& plan, const MultiplyShape& shape, Operand operand) {
  const std::optional<Stage>& wanted = plan.tiling.stage[static_cast<int>(operand)];
  if (const std::optional<int> hold = plan.tiling.hold[static_cast<int>(operand)]) {
    if (std::optional<Rejection> rejection = check_level(plan, operand, *hold)) return *rejection;
    for (int i = *hold; i < plan.nest.body_level; i++) {
      if (spans(operand, plan.nest.loops[i].role) && plan.loops[i].variable != 0)
        return reject("a held operand changes in a loop inside it");
    }
    if (wanted && wanted->level > *hold) return reject("an operand is held before it is staged");
  }
  const View& view = plan.gemm.view(operand);
  if (!wanted)
    return OperandSource{guarded(plan, view, false, harmless_tails(plan, shape, operand), Reach::Products),
                         plan.position(0)};

  const int level = wanted->level;
  if (std::optional<Rejection> rejection = check_level(plan, operand, level)) return *rejection;
  Buffer buffer{.name = view.storage.name,
                .level = level,
                .depth = wanted->depth,
                .slot = slot_variable(view, plan.target)};
  Staged staged = stage(plan, shape, operand, level, buffer.slot, false);
  if (staged.patch.bytes > plan.target.shared_bytes)
    return reject("a buffer of {} takes {} bytes", buffer.name, staged.patch.bytes);
  Result<TileCopy> copy =
      plan.target.tile_copies ? tile_copy(plan, staged, level) : reject("there is no tile copy");
  if (!copy && plan.target.tile_copies && plan.may_spread && !optional_tails(plan, operand).empty()) {
    Staged relaxed = stage(plan, shape, operand, level, buffer.slot, true);
    copy = tile_copy(plan, relaxed, level);
    if (copy) staged = std::move(relaxed);
  }
  plan.structural_zeros = plan.structural_zeros || staged.unmasked_tail;
  staged.patch.rounds_to_tf32 = copy_rounds(plan, shape, operand, static_cast<bool>(copy));
  if (copy) copy->map.rounds_to_tf32 = staged.patch.rounds_to_tf32;
  buffer.copy = copy ? Copy(std::move(*copy)) : Copy(plan_thread_copy(staged.patch, Way::Load, plan.target));
  buffer.slot_bytes = slot_bytes(staged.patch);
  buffer.shape = to_string(staged.patch);
  if (!copy && plan.target.tile_copies) buffer.shape += " (no tile copy: " + copy.rejection().reason + ")";
  plan.buffers.push_back(std::move(buffer));
  return OperandSource{staged.patch.tile, plan.position(level), std::move(staged.patch)};
}

}  // namespace convjit
