#include "plan/output.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "plan/copy.h"
#include "plan/guard.h"
#include "plan/warp_access.h"

namespace convjit {
namespace {

constexpr int kStagingSlots = 2;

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

// All of an instruction's rows by about 64 columns, which may come from several instructions.
Point chunk_tile(const Plan& plan, const MultiplyShape& shape) {
  constexpr int64_t kWanted = 64;
  constexpr int64_t kMost = 80;
  Point tile(plan.nest.rank, 1);
  for (const Mode& mode : shape.digits[kRow].modes) tile[mode.dim] *= mode.size;
  std::vector<Mode> digits = shape.digits[kColumn].modes;
  for (const Mode& mode : plan.nest.layout(Binding::Unroll).modes) {
    if (plan.gemm.dims[mode.dim].role != Role::K) digits.push_back(mode);
  }
  int64_t columns = 1;
  for (const Mode& mode : digits) {
    if (mode.step != tile[mode.dim] || columns >= kWanted) break;
    int64_t part = 0;
    for (int64_t divisor = 1; divisor <= mode.size; divisor++) {
      const int64_t reached = columns * divisor;
      if (mode.size % divisor != 0 || (reached % 8 != 0 && divisor < mode.size)) continue;
      if (part == 0 || (reached <= kMost && columns * part != kWanted) ||
          (columns * part < kWanted / 2 && reached <= 4 * kWanted && columns == 1))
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

std::optional<Rejection> write_staged(const Plan& plan, const MultiplyShape& shape, const View& view,
                                      std::span<const Group> groups, Output& output) {
  if (!shape.matrix || output.atomic) return reject("only a matrix instruction's plain results are staged");
  if (view.needs_decoding()) return reject("an fp4 result is not staged");
  const Point tile = chunk_tile(plan, shape);
  const std::vector<Group> chunk = cut_chunks(plan, tile, groups, output);
  const std::vector<PatchCoordinate> coordinates =
      patch_coordinates(view, plan.gemm.dims, Operand::C, tile, false);
  Buffer buffer{.name = view.storage.name,
                .depth = kStagingSlots,
                .slot = index_variable(view.storage.name + "_slot", {0, plan.target.shared_bytes}, 128)};
  PatchFormat format{.type = view.storage.type, .box_alignment = 128};
  Patch patch = make_patch(view, plan.gemm.dims, coordinates, output.origin, format, buffer.slot, false);
  const int64_t row = patch.coordinates[0].extent * bytes(format.type);
  if (row % 128 == 0 || row == 64 || row == 32) {
    format.row_bytes = static_cast<int>(std::min<int64_t>(row, 128));
    format.swizzled = true;
    patch = make_patch(view, plan.gemm.dims, coordinates, output.origin, format, buffer.slot, false);
  }
  Result<TileCopy> copy =
      plan.target.tile_copies ? plan_box_copy(patch, Way::Store) : reject("there is no tile copy");
  buffer.copy = copy ? Copy(std::move(*copy)) : Copy(plan_thread_copy(patch, Way::Store, plan.target));
  buffer.slot_bytes = slot_bytes(patch);
  buffer.shape = to_string(patch);
  output.staging = std::move(buffer);

  Position position{plan.position(0).variables, std::vector<Expr>(plan.nest.rank, 0)};
  if (plan.target.group_multiply && bytes(format.type) == 2) {
    Position warp = position;
    Matrices matrices = matrices_of(plan, shape, shape.matrix->sum, {}, warp);
    for (const Group& group : chunk) matrices.corners.push_back(group[0]);
    if (std::optional<Access> access = plan_matrix_access(patch.tile, warp, matrices, 1, plan.target)) {
      output.write = std::move(*access);
      return std::nullopt;
    }
  }
  position.base = plan.multiply.sums_base;
  output.write = plan_access(patch.tile, position, chunk, plan.target);
  return std::nullopt;
}

}  // namespace

Result<Output> plan_output(const Plan& plan, const MultiplyShape& shape) {
  Output output{.epilogue = plan.gemm.epilogue, .atomic = plan.tiling.reduction == Reduction::Atomic};
  const std::vector<Group> groups = cut_pieces(plan, shape, output);
  for (const Epilogue::Input& input : output.epilogue.inputs) {
    output.inputs.push_back(plan_access(guarded_input(plan, input.view, Reach::Products),
                                        sums_position(plan, 0), groups, plan.target));
  }
  const View view = guarded(plan, plan.gemm.c, true, {}, Reach::Products);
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
