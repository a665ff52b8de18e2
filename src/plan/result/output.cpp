#include "plan/result/output.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "plan/access/warp_access.h"
#include "plan/buffer/copy.h"
#include "plan/defaults.h"
#include "plan/guard.h"
#include "plan/index_width.h"
#include "target/transfers.h"
#include "tiling/traits.h"

namespace convjit {
namespace {

constexpr int kMaxInputSlots = 8;

// Cuts accumulators into the vectors that the epilogue works on, and returns their points.
std::vector<Group> cut_pieces(const Plan& plan, const MultiplyShape& shape, Output& output) {
  const int lanes =
      shape.matrix ? static_cast<int>(shape.matrix->sum.values.modes[0].size) : plan.multiply.result_lanes();
  std::vector<Group> groups;
  for (size_t sum = 0; sum < plan.multiply.sums.size(); sum++) {
    const Group& points = plan.multiply.sums[sum];
    for (int first = 0; first < plan.multiply.result_lanes(); first += lanes) {
      output.pieces.push_back({static_cast<int>(sum), first, lanes});
      groups.emplace_back(points.begin() + first, points.begin() + first + lanes);
    }
  }
  return groups;
}

Position sums_position(const Plan& plan, int level) {
  Position position = plan.position(level);
  position.base = position.base + plan.multiply.sums_base;
  return position;
}

void write_directly(const Plan& plan, const View& view, int level, std::span<const Group> groups,
                    Output& output) {
  const Position position = sums_position(plan, level);
  output.write = output.atomic ? plan_access(view, position, groups, plan.target)
                               : plan_warp_access(plan, view, position, groups, Way::Store);
  output.chunks.emplace_back().pieces.resize(groups.size());
  std::iota(output.chunks[0].pieces.begin(), output.chunks[0].pieces.end(), 0);
}

// `result` is C with the tests that its stores have.
Repair plan_repair(const Plan& plan, const View& result) {
  const Layout& elements = plan.multiply.elements;
  const Expr element = index_variable("element", {0, elements.size() - 1});
  const Position position = sums_position(plan, 0);
  const std::vector<Expr> point = position.base + elements.point(element, plan.nest.rank);
  ExprMap<Expr> values;
  for (int d = 0; d < plan.nest.rank; d++) values[position.variables[d]] = point[d];
  return {element, substitute(result, values).in_bounds(),
          substitute(plan.gemm.epilogue.exact.value(), values)};
}

// All of an instruction's rows by about kChunkColumns, which may come from several instructions.
Point chunk_tile(const Plan& plan, const MultiplyShape& shape) {
  Point tile(plan.nest.rank, 1);
  for (const Mode& mode : shape.digits[kRow].modes) tile[mode.dim] *= mode.size;
  std::vector<Mode> digits = shape.digits[kColumn].modes;
  for (const Mode& mode : plan.nest.layout(Binding::Unroll).modes) {
    if (plan.gemm.dims[mode.dim].role != Role::K) digits.push_back(mode);
  }
  int64_t columns = 1;
  for (const Mode& mode : digits) {
    if (mode.step != tile[mode.dim] || columns >= kChunkColumns) break;
    int64_t part = 0;
    for (int64_t divisor = 1; divisor <= mode.size; divisor++) {
      const int64_t reached = columns * divisor;
      if (mode.size % divisor != 0 || (reached % 8 != 0 && divisor < mode.size)) continue;
      if (part == 0 || (reached <= kMostChunkColumns && columns * part != kChunkColumns) ||
          (columns * part < kChunkColumns / 2 && reached <= 4 * kChunkColumns && columns == 1))
        part = divisor;
    }
    tile[mode.dim] *= part;
    columns *= part;
    if (part < mode.size) break;
  }
  return tile;
}

// Sorts the pieces into chunks, and returns the points of one chunk, counted from its corner.
std::vector<Group> cut_chunks(const Plan& plan, const Point& tile, std::span<const Group> groups,
                              Output& output) {
  const std::vector<Expr> base = plan.position(0).base;
  std::map<Point, size_t> numbers;
  std::vector<Group> first;
  for (size_t piece = 0; piece < groups.size(); piece++) {
    Point corner = groups[piece][0];
    for (size_t d = 0; d < corner.size(); d++) corner[d] -= corner[d] % tile[d];
    const auto [entry, fresh] = numbers.try_emplace(corner, output.chunks.size());
    if (fresh) output.chunks.push_back({.origin = base + std::vector<Expr>(corner.begin(), corner.end())});
    output.chunks[entry->second].pieces.push_back(static_cast<int>(piece));
    if (entry->second == 0) first.push_back(groups[piece]);
  }
  for (int d = 0; d < plan.nest.rank; d++) {
    int64_t multiple = 0;
    int64_t last = 0;
    for (const Output::Chunk& chunk : output.chunks) {
      multiple = std::gcd(multiple, chunk.origin[d]->multiple);
      last = std::max(last, chunk.origin[d]->range.max);
    }
    output.origin.push_back(multiple == 0 ? 0 : index_variable(plan.gemm.dims[d].name, {0, last}, multiple));
  }
  return first;
}

// A tile of results, or of what lies like them, in rows that are swizzled where they can be.
Patch result_patch(const Plan& plan, const View& view, const Point& tile, const std::vector<Expr>& origin,
                   const Expr& slot) {
  const std::vector<PatchCoordinate> coordinates =
      patch_coordinates(view, plan.gemm.dims, Operand::C, tile, false);
  PatchFormat format{.type = view.storage.type, .box_alignment = tile_limits::kSharedAlignment};
  Patch patch = make_patch(view, plan.gemm.dims, coordinates, origin, format, slot, false);
  const int64_t row = patch.coordinates[0].extent * bytes(format.type);
  if (row % kBankRowBytes != 0 && row != 64 && row != 32) return patch;
  format.row_bytes = static_cast<int>(std::min<int64_t>(row, kBankRowBytes));
  format.swizzled = true;
  return make_patch(view, plan.gemm.dims, coordinates, origin, format, slot, false);
}

// Moves pieces of sums between registers and such a patch. `position` is that of the instruction's corner.
Access fragment_access(const Plan& plan, const MultiplyShape& shape, const Patch& patch, Position position,
                       std::span<const Group> groups) {
  if (plan.target.group_multiply && bytes(patch.tile.storage.type) == 2) {
    Position warp = position;
    Matrices matrices = matrices_of(plan, shape, shape.matrix.value().sum, {}, warp);
    for (const Group& group : groups) matrices.corners.push_back(group[0]);
    if (std::optional<Access> access = plan_matrix_access(patch.tile, warp, matrices, 1, plan.target))
      return std::move(*access);
  }
  position.base = position.base + plan.multiply.sums_base;
  return plan_access(patch.tile, position, groups, plan.target);
}

Buffer buffer_for(const Plan& plan, const View& view, int depth) {
  return {.name = view.storage.name, .depth = depth, .slot = slot_variable(view, plan.target)};
}

std::optional<Rejection> write_staged(const Plan& plan, const MultiplyShape& shape, const View& view,
                                      std::span<const Group> groups, Output& output) {
  if (!shape.matrix || output.atomic) return reject("only a matrix instruction's plain results are staged");
  if (view.needs_decoding()) return reject("an fp4 result is not staged");
  const Point tile = chunk_tile(plan, shape);
  const std::vector<Group> chunk = cut_chunks(plan, tile, groups, output);
  Buffer buffer = buffer_for(plan, view, kStagingSlots);
  const Patch patch = result_patch(plan, view, tile, output.origin, buffer.slot);
  Result<TileCopy> copy = plan.target.tile_copies && has_narrow_indices(plan, view)
                              ? plan_box_copy(patch, Way::Store)
                              : reject("there is no tile copy");
  buffer.copy = copy ? Copy(std::move(*copy)) : Copy(plan_thread_copy(patch, Way::Store, plan.target));
  buffer.slot_bytes = slot_bytes(patch);
  buffer.shape = to_string(patch);
  output.staging = std::move(buffer);
  output.write = fragment_access(plan, shape, patch,
                                 {plan.position(0).variables, std::vector<Expr>(plan.nest.rank, 0)}, chunk);
  return std::nullopt;
}

std::optional<Rejection> check_input_ring(const Plan& plan, const MultiplyShape& shape) {
  const Tiling& tiling = plan.tiling;
  if (!shape.matrix || !plan.target.tile_copies || tiling.reduction != Reduction::Whole ||
      plan.nest.sum_level == plan.nest.blocks_level)
    return reject(
        "a residual is staged only by tile copies, for whole sums of a matrix instruction, in a walk");
  // A team that met a slot of another's could take its phase before last for its own.
  if (tiling.input_slots % tiling.teams != 0 || tiling.input_slots > kMaxInputSlots)
    return reject("a residual's ring has at most {} slots, as many for each team", kMaxInputSlots);
  if (std::ranges::none_of(plan.gemm.epilogue.inputs,
                           [&](const Epilogue::Input& input) { return is_residual(plan.gemm, input.view); }))
    return reject("the epilogue has no residual to stage");
  return std::nullopt;
}

Result<Access> read_staged(Plan& plan, const MultiplyShape& shape, const View& input,
                           std::span<const Group> groups) {
  const int level = plan.nest.sum_level;
  const View view = guarded_input(plan, input, Reach::Tiles);
  if (!has_narrow_indices(plan, view)) return reject("the coordinates of {} pass 32 bits", view.storage.name);
  Buffer buffer = buffer_for(plan, view, plan.tiling.input_slots);
  const Patch patch =
      result_patch(plan, view, plan.nest.tile(level), plan.coordinates(0, level), buffer.slot);
  Result<TileCopy> copy = plan_box_copy(patch, Way::Load);
  if (!copy) return reject("{} has no tile copy: {}", buffer.name, copy.rejection().reason);
  buffer.level = level;
  buffer.slot_bytes = slot_bytes(patch);
  buffer.copy = std::move(*copy);
  buffer.shape = to_string(patch);
  buffer.for_epilogue = true;
  plan.buffers.push_back(std::move(buffer));
  return fragment_access(plan, shape, patch, plan.position(level), groups);
}

}  // namespace

Result<Output> plan_output(Plan& plan, const MultiplyShape& shape) {
  Output output{.epilogue = plan.gemm.epilogue, .atomic = plan.tiling.reduction == Reduction::Atomic};
  const std::vector<Group> groups = cut_pieces(plan, shape, output);
  const bool stages_inputs = plan.tiling.input_slots != 0;
  if (const auto rejection = stages_inputs ? check_input_ring(plan, shape) : std::nullopt) return *rejection;
  for (const Epilogue::Input& input : output.epilogue.inputs) {
    Result<Access> read = stages_inputs && is_residual(plan.gemm, input.view)
                              ? read_staged(plan, shape, input.view, groups)
                              : plan_access(guarded_input(plan, input.view, Reach::Products),
                                            sums_position(plan, 0), groups, plan.target);
    if (!read) return read.rejection();
    output.inputs.push_back(std::move(*read));
  }
  const View view = guarded(plan, plan.gemm.c, true, {}, Reach::Products);
  if (output.epilogue.exact) output.repair = plan_repair(plan, view);
  if (!plan.tiling.stage_result) {
    write_directly(plan, view, 0, groups, output);
  } else if (std::optional<Rejection> rejection = write_staged(plan, shape, view, groups, output)) {
    return *rejection;
  }
  return output;
}

Output plan_partial_output(const Plan& plan, const MultiplyShape& shape, const View& view) {
  Output output{.epilogue = plain_epilogue(plan.gemm.accumulator(), plan.gemm.accumulator())};
  write_directly(plan, view, plan.nest.walk_level, cut_pieces(plan, shape, output), output);
  return output;
}

}  // namespace convjit
