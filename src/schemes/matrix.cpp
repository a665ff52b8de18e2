// Tilings for wgmma and mma.sync. A point of a grid is a side of rows, a side of columns and a step along k;
// the loops around that tile, its buffers and a few schedules follow from it.
#include <algorithm>
#include <deque>

#include "outline/estimate.h"
#include "schemes/matrix_formulations.h"
#include "schemes/matrix_sides.h"
#include "schemes/matrix_steps.h"
#include "schemes/schemes.h"
#include "support/arithmetic.h"
#include "target/transfers.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

MatrixStyle style_of(const MatrixInstruction& matrix) {
  if (matrix.reads_shared())
    return {.matrix = matrix,
            .row_unrolls = {1, 2, 4},
            .column_unrolls = {1},
            .threads = {1, 2, 3},
            .most_members = 4,
            .most_sums = 200};
  return {.matrix = matrix,
          .row_unrolls = {1, 2, 3, 4},
          .column_unrolls = {1, 2, 4, 6, 8},
          .threads = {1, 2, 4},
          .most_members = 8,
          .most_sums = 128};
}

constexpr int64_t kMostGathered = 80;  // instructions in a step that ends in a wait for all
// A step of so many instructions hides its waits if the weights are streamed. If they are resident it takes
// more, or fewer large ones.
constexpr int64_t kLongStep = 4;
constexpr int64_t kLongResidentStep = 8;
constexpr int64_t kLongStepSums = 1024;
constexpr int64_t kLeastWarpInstructions = 8;  // A block of fewer mma.sync suits only narrow results.
constexpr int64_t kNarrowResult = 16;          // channels
// A halo with a larger dilation holds more than its taps share.
constexpr int64_t kMostDilation = 4;
constexpr int64_t kMostDilationIn1d = 64;
constexpr int64_t kMostHaloTaps = 32;
constexpr int64_t kLeastStagedChannels = 32;  // Results of fewer are staged only if their rows are aligned.
// A weight gradient over few pixels has so many results that they are worth staging, and over more they may
// be.
constexpr int64_t kMostPixelsToStage = 1024;
constexpr int64_t kMostPixelsToTryStaging = 8192;
constexpr int64_t kLeastStreamedSums = 512;  // over the warps of a block

enum class Weights : uint8_t { Streamed, Resident };
enum class Splits : uint8_t { Any, None };
enum class Sum : uint8_t { Short, Long };  // A long one leaves few results, which are not worth hiding.

class MatrixScheme {
 public:
  MatrixScheme(const Proposals& proposals, std::shared_ptr<const Shape> shape,
               const MatrixInstruction& matrix)
      : proposals_(proposals),
        handle_(std::move(shape)),
        shape_(*handle_),
        style_(style_of(matrix)),
        matrix_(style_.matrix),
        pixels_(shape_.dims(Kind::Pixel)),
        taps_(shape_.dims(Kind::Tap)),
        phases_(shape_.dims(Kind::Phase)),
        group_(shape_.find(Role::Batch, Kind::Group)),
        element_(bytes(shape_.gemm.view(Operand::A).matrix_type())),
        is_weight_gradient_(shape_.is_weight_gradient()),
        a_channel_(shape_.channels(is_weight_gradient_ ? Role::M : Role::K)),
        n_channel_(shape_.channels(Role::N)) {
    std::erase(taps_, a_channel_);
    std::erase(phases_, n_channel_);
    // A halo needs its pixels and taps apart, and rows of pixels that are neighbours.
    for (const int pixel : pixels_) {
      if (const std::optional<int> tap = shape_.tap_of(pixel)) sliding_.push_back(*tap);
    }
    if (pixels_.size() > 2 && shape_.tap_of(pixels_[0])) sliding_.erase(sliding_.begin());
    for (const ViewTraits::Window& window : shape_.of(Operand::A).windows) {
      std::erase_if(sliding_, [&](int tap) {
        const bool strided = window.factors[pixels_.back()] > 1 && !matrix_.gathers();
        return window.factors[tap] != 0 &&
               (strided || window.factors[tap] > (pixels_.size() > 1 ? kMostDilation : kMostDilationIn1d));
      });
    }
  }

  // The grids refer to this object.
  void add_grids(std::vector<Grid>& grids) {
    // mma.sync takes a halo only along its rows.
    const bool low_halo = !matrix_.reads_shared() && pixels_.size() > 1;
    if (low_halo && sliding_.empty()) return;
    const std::vector<Step> steps = k_steps();
    for (const bool swapped : {false, true}) {
      if (swapped && (low_halo || matrix_.gathers())) break;
      std::vector<Side> rows = swapped ? n_sides(As::Rows) : m_sides(As::Rows);
      std::vector<Side> columns = swapped ? m_sides(As::Columns) : n_sides(As::Columns);
      std::vector<size_t> extents{columns.size(), rows.size(), steps.size()};
      grids.push_back({std::move(extents), [this, rows = std::move(rows), columns = std::move(columns),
                                            steps](std::span<const int> point) {
                         tile(rows[point[1]], columns[point[0]], steps[point[2]]);
                       }});
    }
  }

 private:
  std::vector<Step> k_steps() const {
    if (is_weight_gradient_) return pixel_steps(shape_, matrix_);
    if (!matrix_.gathers()) return channel_steps(shape_, matrix_);
    // Each phase has taps of its own, which therefore stay in loops.
    return gathered_channel_steps(shape_, matrix_,
                                  {sliding_.rbegin(), phases_.empty() ? sliding_.rend() : sliding_.rbegin()});
  }

  std::vector<Side> n_sides(As as) const {
    return (shape_.formulation.cross ? tap_sides : linear_sides)(shape_, n_channel_, as, style_);
  }

  std::vector<Side> m_sides(As as) const {
    if (is_weight_gradient_ && (matrix_.gathers() || (!matrix_.reads_shared() && pixels_.size() > 1)))
      return row_tap_sides(shape_, a_channel_, style_);
    if (is_weight_gradient_) {
      std::vector<Side> sides =
          matrix_.reads_shared() ? tap_sides(shape_, a_channel_, as, style_) : std::vector<Side>{};
      // Pixels are then innermost in the buffer, where a tap along them would shift rows off their alignment.
      const std::optional<int> along = shape_.tap_of(pixels_.back());
      if (along && !matrix_.reads_across_k(static_cast<int>(element_))) {
        std::erase_if(sides, [&](const Side& side) {
          return std::ranges::any_of(
              concat(concat(side.instruction, side.unroll), side.threads),
              [&](const Factor& factor) { return factor.dim == along && factor.count > 1; });
        });
      }
      const bool halo_in_plane = !sliding_.empty() && pixels_.size() > 1;
      return halo_in_plane && !sides.empty() ? sides
                                             : concat(sides, linear_sides(shape_, a_channel_, as, style_));
    }
    if (pixels_.size() == 1) return linear_sides(shape_, pixels_[0], as, style_);
    const int h = pixels_[pixels_.size() - 2];
    if (matrix_.gathers()) return gathered_pixel_sides(shape_, h, pixels_.back(), style_);
    const bool planar =
        shape_.of(Operand::A).unit == pixels_.back() || shape_.of(Operand::C).unit == pixels_.back();
    // A row has too few bands to fill a rectangle, which then takes samples.
    const std::vector<int> samples = shape_.dims(Kind::Sample);
    if (shape_.formulation.band != 0 && !samples.empty()) {
      return concat(rectangle_sides(shape_, h, pixels_.back(), as, style_),
                    rectangle_sides(shape_, samples[0], pixels_.back(), as, style_));
    }
    return concat(rectangle_sides(shape_, h, pixels_.back(), as, style_),
                  planar ? strip_sides(shape_, h, pixels_.back(), as, style_) : std::vector<Side>{});
  }

  void tile(const Side& rows, const Side& columns, const Step& step) {
    const int64_t members = product(rows.threads) * product(columns.threads);
    const int64_t instructions = product(rows.unroll) * product(columns.unroll);
    const int64_t sums = instructions * product(columns.instruction) * matrix_.rows /
                         (matrix_.warps * proposals_.target.lanes);
    if (members > style_.most_members || sums > style_.most_sums) return;
    if (!matrix_.reads_shared() && instructions * members < kLeastWarpInstructions &&
        shape_.extents[n_channel_] > kNarrowResult)
      return;
    Draft draft(shape_);
    draft.add(Binding::Depth, step.depth)
        .add(Binding::Columns, columns.instruction)
        .add(Binding::Rows, rows.instruction);
    // Narrow groups sit side by side, so that rows of both tensors stay long.
    int64_t side_by_side = 1;
    const int64_t a_tile = draft.covered(a_channel_) * (is_weight_gradient_ ? 1 : step.unroll.back().count);
    if (group_ && a_tile == shape_.extents[a_channel_] &&
        draft.covered(n_channel_) == shape_.extents[n_channel_]) {
      side_by_side = std::clamp<int64_t>(kBankRowBytes / (a_tile * element_), 1, shape_.extents[*group_]);
    }
    if (sums * side_by_side > style_.most_sums) return;
    draft.add(Binding::Unroll, group_, side_by_side)
        .add(Binding::Unroll, columns.unroll)
        .add(Binding::Unroll, rows.unroll)
        .add(Binding::Unroll, step.unroll);
    unrolled_ = instructions * side_by_side * product(step.unroll);
    if (matrix_.gathers() && unrolled_ > kMostGathered) return;
    threads_ = concat(columns.threads, rows.threads);
    members_ = members;
    sums_ = sums * side_by_side;
    if (is_weight_gradient_) {
      sum_over_pixels(draft);
    } else {
      for (const Weights weights : {Weights::Streamed, Weights::Resident}) sum_over_channels(draft, weights);
    }
  }

  void sum_over_pixels(Draft draft) {
    // Taps along the depth meet a plane again one step later, while it is still in the cache, if depth is
    // innermost.
    std::vector<int> steps = concat(shape_.dims(Kind::Sample), pixels_);
    if (pixels_.size() > 2 && shape_.tap_of(pixels_[0]))
      std::rotate(steps.end() - 3, steps.end() - 2, steps.end());
    steps = concat(steps, shape_.dims(Kind::Piece));
    draft.add(Binding::Threads, threads_).stage(Operand::A).stage(Operand::B).rest(Binding::Loop, steps);
    draft.rest(Binding::Walk,
               concat(concat(shape_.dims(Role::Batch), shape_.dims(Role::N)), shape_.dims(Role::M)));
    const Tiling tiling = draft.finish();
    if (pixel_count() <= kMostPixelsToTryStaging) schedules(tiling, Splits::Any, Sum::Short);
    if (pixel_count() > kMostPixelsToStage) schedules(tiling, Splits::Any, Sum::Long);
  }

  void sum_over_channels(Draft draft, Weights kept) {
    const bool resident = kept == Weights::Resident;
    if (resident && shape_.gemm.is_split()) return;
    int64_t taps = 1;
    for (const int tap : concat(taps_, phases_)) taps *= shape_.extents[tap];
    // Taps are unrolled inside the halo where that makes a step long enough to hide its waits.
    bool taps_inside = false;
    int64_t unrolled = unrolled_;
    for (auto tap = sliding_.rbegin(); tap != sliding_.rend() && phases_.empty() && !matrix_.gathers();
         ++tap) {
      const int64_t count = shape_.extents[*tap];
      if (unrolled * count > kMostUnrolled || (!resident && unrolled_ >= kLongStep) ||
          (unrolled >= kLongResidentStep && sums_ * unrolled > kLongStepSums))
        break;
      draft.add(Binding::Unroll, *tap, count);
      unrolled *= count;
    }
    draft.add(Binding::Threads, threads_);
    const int64_t weights = draft.covered(n_channel_) *
                            round_up(shape_.extents[a_channel_], draft.covered(a_channel_)) * taps *
                            (group_ ? draft.covered(*group_) : 1) * element_;
    if (resident && (weights > proposals_.target.shared_bytes * 3 / 4 ||
                     draft.left(n_channel_) * (group_ ? draft.left(*group_) : 1) > proposals_.target.units))
      return;
    if (!resident) draft.stage(Operand::B);
    for (auto tap = sliding_.rbegin(); tap != sliding_.rend(); ++tap) {
      const int64_t count = even_tiles(draft.left(*tap), 1, kMostHaloTaps, 1)[0];
      taps_inside = taps_inside || count > 1;
      draft.add(Binding::Loop, *tap, count);
    }
    draft.stage(Operand::A, taps_inside && !resident ? 2 : Stage::kDeepest);
    draft.rest(Binding::Loop, phases_.empty() ? concat({a_channel_}, taps_) : concat(taps_, {a_channel_}));
    draft.rest(Binding::Loop, shape_.dims(Kind::Piece));
    const std::vector<int> places = concat(shape_.dims(Kind::Sample), pixels_);
    const std::vector<int> filters = concat(shape_.dims(Role::Batch), {n_channel_});
    // Phases differ in length. Inside an item they balance exactly; outermost, every block gets some of each.
    for (const bool phases_inside : {false, true}) {
      if (phases_inside && phases_.empty()) break;
      Draft outer = draft;
      if (phases_inside) outer.rest(Binding::Loop, phases_);
      const auto finish = [&](const std::vector<int>& blocks) {
        std::vector<int> walk = concat(concat(phases_, places), filters);
        std::erase_if(walk, [&](int dim) { return std::ranges::count(blocks, dim) > 0; });
        Draft whole = Draft(outer).rest(Binding::Walk, walk);
        if (resident) whole.stage(Operand::B, 1);
        schedules(whole.rest(Binding::Blocks, blocks).finish(),
                  blocks.empty() && phases_.empty() ? Splits::Any : Splits::None, Sum::Short);
      };
      finish(resident ? filters : std::vector<int>{});
      // A block whose tiles all add to the same reductions carries those along.
      if (const std::vector<int> kept = kept_by_sums(); !kept.empty() && !(resident && kept == filters))
        finish(kept);
    }
  }

  // The dimensions that the reductions of the results keep, if all pixels are summed and all filters kept.
  std::vector<int> kept_by_sums() const {
    const std::optional<ResultSums>& sums = shape_.gemm.epilogue.sums;
    const auto keeps = [&](int dim) { return sums->keeps(shape_.gemm.dims[dim]); };
    const std::vector<int> filters = concat(shape_.dims(Role::Batch), {n_channel_});
    if (!sums || std::ranges::any_of(pixels_, keeps) || !std::ranges::all_of(filters, keeps)) return {};
    std::vector<int> samples = shape_.dims(Kind::Sample);
    std::erase_if(samples, std::not_fn(keeps));
    return concat(samples, filters);
  }

  // Into how many parts k must be cut for both operands of one to fit half the cache; 1 if that takes so many
  // that their partial sums would cost more. Only pixels make k so long.
  int cached_batches() const {
    constexpr int64_t kMostBatches = 8;
    const int64_t bytes = typical(shape_.gemm.a->storage.span) + typical(shape_.gemm.b->storage.span);
    const int64_t batches = ceil_div(bytes, std::max<int64_t>(1, proposals_.target.cache_bytes / 2));
    return is_weight_gradient_ && batches <= kMostBatches ? static_cast<int>(batches) : 1;
  }

  int64_t pixel_count() const {
    int64_t count = 1;
    for (const int dim : concat(shape_.dims(Kind::Sample), pixels_)) count *= shape_.extents[dim];
    return count;
  }

  // Whether a thread's pairs of columns are neighbouring phases of a planar result, which it can store
  // itself.
  bool pairs_phases(const Tiling& tiling) const {
    const Dim& channels = shape_.gemm.dims[n_channel_];
    const auto has_columns = [&](const Split& loop) {
      return loop.binding == Binding::Columns && loop.dim == channels.name;
    };
    return !channels.parts.empty() && channels.parts.back().kind == Kind::Phase &&
           std::ranges::any_of(tiling.loops, has_columns);
  }

  void schedules(Tiling tiling, Splits splits, Sum sum) {
    const bool long_sum = sum == Sum::Long;
    // Threads could copy a band's results only one by one.
    const bool staged =
        !long_sum && (shape_.formulation.band == 0 || proposals_.target.tma) &&
        (shape_.of(Operand::C).aligned_bytes >= 4 || shape_.extents[n_channel_] >= kLeastStagedChannels);
    tiling.gathers = matrix_.gathers();
    const auto add = [&](Reduction reduction, int teams, int occupancy, int batches = 1) {
      tiling.reduction = reduction;
      tiling.batches = batches;
      tiling.teams = teams;
      tiling.occupancy = occupancy;
      tiling.stage_result = staged && reduction != Reduction::Pieces;
      tiling.input_slots = 0;
      proposals_.add(handle_, tiling);
      if (tiling.stage_result && pairs_phases(tiling)) {
        Tiling direct = tiling;
        direct.stage_result = false;
        proposals_.add(handle_, direct);
      }
      if (!can_stage_residuals(shape_, proposals_.target) || reduction != Reduction::Whole) return;
      for (tiling.input_slots = teams; tiling.input_slots <= 2 * teams; tiling.input_slots += teams)
        proposals_.add(handle_, tiling);
    };
    const int64_t warps = members_ * matrix_.warps;
    add(Reduction::Whole, 1, 1);
    if (suits_two_blocks(warps * proposals_.target.lanes, sums_, proposals_.target))
      add(long_sum ? Reduction::Pieces : Reduction::Whole, 1, 2);
    // Two teams play ping-pong.
    if (matrix_.reads_shared() && members_ <= 2 && members_ * sums_ <= style_.most_sums && !long_sum)
      add(Reduction::Whole, 2, 1);
    if (splits == Splits::None) return;
    add(Reduction::Pieces, 1, 1);
    // Stream-K is for large tiles, of which a last wave wastes the most.
    if (warps * sums_ >= kLeastStreamedSums) {
      add(Reduction::Stream, 1, 1);
      if (const int batches = cached_batches(); batches > 1) add(Reduction::Stream, 1, 1, batches);
    }
    if (!proposals_.problem.attributes.deterministic) add(Reduction::Atomic, 1, 1);
  }

  const Proposals& proposals_;
  std::shared_ptr<const Shape> handle_;
  const Shape& shape_;
  MatrixStyle style_;
  const MatrixInstruction& matrix_;
  std::vector<int> pixels_;
  std::vector<int> taps_;
  std::vector<int> phases_;
  std::optional<int> group_;
  int64_t element_;
  bool is_weight_gradient_;
  int a_channel_;
  int n_channel_;
  std::vector<int> sliding_;  // taps that a halo holds
  // These describe the tile at hand.
  std::vector<Factor> threads_;
  int64_t unrolled_ = 1;
  int64_t members_ = 1;
  int64_t sums_ = 1;
};

}  // namespace

void propose_matrix(const Proposals& proposals, const MatrixInstruction& matrix) {
  const Gemm& gemm = proposals.plain->gemm;
  const Scalar a = gemm.a.value().storage.type;
  std::vector<MatrixInstruction> matrices{matrix};
  // Pixels are seldom innermost, and a sum over them is then better off with instructions that read across k.
  for (const MatrixInstruction& other : proposals.target.matrices) {
    if (proposals.plain->is_weight_gradient() && !matrix.reads_across_k(bytes(a)) &&
        other.reads_across_k(bytes(a)))
      matrices.push_back(other);
  }
  MatrixInstruction gathering = matrix;
  gathering.left = Space::Registers;
  std::deque<MatrixScheme> schemes;
  std::vector<Grid> grids;
  std::vector<Grid> gathering_grids;
  for (const std::shared_ptr<const Shape>& shape : matrix_shapes(proposals, matrix)) {
    for (const MatrixInstruction& one : matrices)
      schemes.emplace_back(proposals, shape, one).add_grids(grids);
    if (matrix.reads_shared() &&
        (needs_gathering(*shape) || (proposals.for_tuner && shares_fragments(*shape))))
      schemes.emplace_back(proposals, shape, gathering).add_grids(gathering_grids);
  }
  // A few samples say too little to choose between the two kinds.
  proposals.explore(grids);
  proposals.explore(gathering_grids);
}

}  // namespace convjit
