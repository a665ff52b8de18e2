#include "plan/result/output.h"

#include <map>
#include <numeric>

#include "outline/copies.h"
#include "outline/registers.h"
#include "plan/access/warp_access.h"
#include "plan/guard.h"
#include "plan/index_width.h"
#include "support/arithmetic.h"
#include "tiling/traits.h"

namespace convjit {
namespace {

// A tile of results, or of what lies like them, in rows that are swizzled where they can be.
SharedTile result_tile(const Frame& frame, const View& view, const Point& tile,
                       const std::vector<Expr>& origin) {
  const std::vector<TileCoordinate> coordinates =
      tile_coordinates(view, frame.gemm.dims, Operand::C, tile, Overlaps::Apart);
  const Expr slot = slot_variable(view, frame.target);
  TileFormat format{.type = view.storage.type, .box_alignment = tma_limits::kSharedAlignment};
  SharedTile staged = make_shared_tile(view, frame.gemm.dims, coordinates, origin, format, slot);
  const int64_t row = staged.coordinates[0].extent * bytes(format.type);
  if (row % kBankRowBytes != 0 && row != kBankRowBytes / 2 && row != kBankRowBytes / 4) return staged;
  format.row_bytes = static_cast<int>(std::min<int64_t>(row, kBankRowBytes));
  format.swizzled = true;
  return make_shared_tile(view, frame.gemm.dims, coordinates, origin, format, slot);
}

Result<TmaCopy> box_copy(const Frame& frame, const View& view, const SharedTile& staged, Way way) {
  if (!frame.target.tma) return Rejection{};
  if (!has_narrow_indices(frame, view)) return reject("its coordinates pass 32 bits");
  return plan_box_copy(staged, way, frame.target);
}

class OutputPlanner {
 public:
  // Cuts the accumulators into the vectors that the epilogue works on.
  OutputPlanner(const Frame& frame, const Multiply& multiply, Epilogue epilogue)
      : frame_(frame), multiply_(multiply), output_{.epilogue = std::move(epilogue)} {
    const int all = frame.multiplier().sum_type.lanes / multiply.depth;
    const int lanes = frame.matrix() ? static_cast<int>(frame.fragments.sum.values.modes[0].size) : all;
    for (size_t sum = 0; sum < multiply.sums.size(); sum++) {
      for (int first = 0; first < all; first += lanes) {
        output_.pieces.push_back({static_cast<int>(sum), first, lanes});
        groups_.emplace_back(multiply.sums[sum].begin() + first, multiply.sums[sum].begin() + first + lanes);
      }
    }
  }

  Result<Output> to_result(const Schedule& schedule, WorkspaceSlices& workspace) && {
    if (std::optional<Rejection> rejection = read_inputs()) return *rejection;
    output_.atomic = frame_.tiling.reduction == Reduction::Atomic;
    if (output_.epilogue.exact)
      output_.repair = repair(guarded_result(frame_, frame_.gemm.c, Reach::Products));
    const std::vector<Group> chunk =
        frame_.tiling.stage_result ? cut_chunks(chunk_tile(frame_.nest)) : one_chunk();
    for (const Stored& stored : frame_.gemm.stores()) {
      const View view = guarded_result(frame_, stored.view, Reach::Products);
      output_.stores.push_back(frame_.tiling.stage_result ? staged_store(view, chunk)
                                                          : direct_store(view, 0));
      output_.stores.back().value = stored.value;
    }
    if (output_.epilogue.sums)
      output_.partial_sums = plan_partial_sums(frame_, schedule, sums_position(0), groups_, workspace);
    return std::move(output_);
  }

  Output to_slot(const View& view) && {
    one_chunk();
    output_.stores.emplace_back(direct_store(view, frame_.nest.walk_level)).value = output_.epilogue.value;
    return std::move(output_);
  }

 private:
  Position sums_position(int level) const {
    Position position = frame_.position(level);
    position.base = position.base + multiply_.sums_base;
    return position;
  }

  const std::vector<Group>& one_chunk() {
    output_.chunks.emplace_back().pieces.resize(groups_.size());
    std::iota(output_.chunks[0].pieces.begin(), output_.chunks[0].pieces.end(), 0);
    return groups_;
  }

  Output::Store direct_store(const View& view, int level) const {
    const Position position = sums_position(level);
    return {.write = output_.atomic ? plan_access(view, position, groups_, frame_.target)
                                    : plan_warp_access(frame_, view, position, groups_, Use::Store)};
  }

  // `result` is C with the tests that its stores have.
  Repair repair(const View& result) const {
    const Expr element = index_variable("element", {0, multiply_.elements.size() - 1});
    const Position position = sums_position(0);
    const std::vector<Expr> point = position.base + multiply_.elements.point(element, frame_.nest.rank);
    ExprMap<Expr> values;
    for (int d = 0; d < frame_.nest.rank; d++) values[position.variables[d]] = point[d];
    return {element, substitute(result, values).in_bounds(),
            substitute(output_.epilogue.exact.value(), values)};
  }

  // Sorts the pieces into chunks, and returns the points of one chunk, counted from its corner.
  std::vector<Group> cut_chunks(const Point& tile) {
    const std::vector<Expr> base = frame_.position(0).base;
    std::map<Point, size_t> numbers;
    std::vector<Group> first;
    for (size_t piece = 0; piece < groups_.size(); piece++) {
      Point corner = groups_[piece][0];
      for (size_t d = 0; d < corner.size(); d++) corner[d] -= corner[d] % tile[d];
      const auto [entry, fresh] = numbers.try_emplace(corner, output_.chunks.size());
      if (fresh) output_.chunks.push_back({.origin = base + std::vector<Expr>(corner.begin(), corner.end())});
      output_.chunks[entry->second].pieces.push_back(static_cast<int>(piece));
      if (entry->second == 0) first.push_back(groups_[piece]);
    }
    for (int d = 0; d < frame_.nest.rank; d++) {
      int64_t multiple = 0;
      int64_t last = 0;
      for (const Output::Chunk& chunk : output_.chunks) {
        multiple = std::gcd(multiple, chunk.origin[d]->multiple);
        last = std::max(last, chunk.origin[d]->range.max);
      }
      output_.origin.push_back(multiple == 0 ? 0
                                             : index_variable(frame_.gemm.dims[d].name, {0, last}, multiple));
    }
    return first;
  }

  // Moves pieces between registers and a shared tile, with ldmatrix or stmatrix where the chip has both.
  // `position` is that of the instruction's corner.
  Access fragment_access(const SharedTile& staged, Position position, std::span<const Group> groups) const {
    if (frame_.matrix() && frame_.target.load_matrices && frame_.target.store_matrices &&
        bytes(staged.tile.storage.type) == 2) {
      Position warp = position;
      Matrices matrices = matrices_of(frame_, frame_.fragments.sum, {}, warp);
      for (const Group& group : groups) matrices.corners.push_back(group[0]);
      if (std::optional<Access> access = plan_matrix_access(staged.tile, warp, matrices, 1, frame_.target))
        return std::move(*access);
    }
    position.base = position.base + multiply_.sums_base;
    return plan_access(staged.tile, position, groups, frame_.target);
  }

  Output::Store staged_store(const View& view, std::span<const Group> chunk) const {
    const SharedTile staged = result_tile(frame_, view, chunk_tile(frame_.nest), output_.origin);
    return {.write = fragment_access(
                staged, {frame_.position(0).variables, std::vector<Expr>(frame_.nest.rank, 0)}, chunk),
            .staging = make_buffer(frame_, {.asked_depth = kStagingSlots}, staged,
                                   box_copy(frame_, view, staged, Way::Store), Way::Store)};
  }

  std::optional<Rejection> read_inputs() {
    const int slots = frame_.tiling.input_slots;
    const int level = frame_.nest.sum_level;
    for (const Input& input : output_.epilogue.inputs) {
      if (slots == 0 || !is_residual(frame_.gemm, input.view)) {
        output_.inputs.push_back(plan_access(guarded_input(frame_, input.view, Reach::Products),
                                             sums_position(0), groups_, frame_.target));
        continue;
      }
      const View view = guarded_input(frame_, input.view, Reach::Tiles);
      const SharedTile staged =
          result_tile(frame_, view, frame_.nest.tile(level), frame_.coordinates(0, level));
      Result<TmaCopy> tma = box_copy(frame_, view, staged, Way::Load);
      if (!tma) return reject("TMA cannot copy {}: {}", view.storage.name, tma.rejection().reason);
      output_.residuals.push_back(make_buffer(frame_,
                                              {.level = level, .asked_depth = slots, .for_epilogue = true},
                                              staged, std::move(tma), Way::Load));
      output_.inputs.push_back(fragment_access(staged, frame_.position(level), groups_));
    }
    if (slots != 0 && output_.residuals.empty()) return reject("the epilogue has no residual to stage");
    return std::nullopt;
  }

  const Frame& frame_;
  const Multiply& multiply_;
  Output output_;
  std::vector<Group> groups_;  // the points of each piece
};

}  // namespace

// A slot must suit the swizzle of every store that takes it.
int64_t Output::staging_bytes() const {
  int64_t most = 0;
  int64_t alignment = 1;
  for (const Store& store : stores) {
    if (!store.staging) continue;
    most = std::max(most, store.staging->slot_bytes);
    alignment =
        std::max(alignment, power_of_two_in(store.staging->slot_bytes, swizzle_period(kBankRowBytes)));
  }
  return round_up(most, alignment);
}

Result<Output> plan_output(const Frame& frame, const Schedule& schedule, const Multiply& multiply,
                           WorkspaceSlices& workspace) {
  return OutputPlanner(frame, multiply, frame.gemm.epilogue).to_result(schedule, workspace);
}

std::vector<size_t> early_inputs(const Output& output, int spare_registers, const Target& target) {
  constexpr int kMostRegisters = 16;
  int left = std::min(spare_registers, kMostRegisters);
  std::vector<size_t> early;
  for (size_t i = 0; i < output.inputs.size(); i++) {
    const Access& input = output.inputs[i];
    int registers = 0;
    for (const Transfer& transfer : input.transfers)
      registers += registers_for(input.storage.type, transfer.lanes, target);
    if (input.storage.argument == Storage::kShared || input.value.defined() || registers > left) continue;
    left -= registers;
    early.push_back(i);
  }
  return early;
}

Output plan_partial_output(const Frame& frame, const Multiply& multiply, const View& view) {
  const Scalar type = frame.gemm.accumulator();
  return OutputPlanner(frame, multiply, plain_epilogue(type, type)).to_slot(view);
}

}  // namespace convjit
