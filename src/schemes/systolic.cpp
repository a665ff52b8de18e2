// Tilings for systolic instructions: some instructions a warp, some warps a block, and a way to feed them.
#include <algorithm>
#include <bit>

#include "schemes/matrix_formulations.h"
#include "schemes/schemes.h"
#include "support/arithmetic.h"
#include "target/budget.h"
#include "target/matrix.h"
#include "target/transfers.h"
#include "tiling/number_types.h"

namespace convjit {
namespace {

struct Counts {
  int64_t rows = 1;
  int64_t columns = 1;
};

// Instructions of a warp, and warps of a block.
constexpr Counts kUnrolls[] = {{4, 4}, {4, 2}, {2, 4}, {4, 1}, {2, 2}, {1, 4}, {2, 1}, {1, 2}, {1, 1}};
constexpr Counts kWarps[] = {{8, 8}, {8, 4}, {4, 8}, {8, 2}, {4, 4}, {2, 8}, {8, 1}, {4, 2},
                             {2, 4}, {1, 8}, {4, 1}, {2, 2}, {1, 4}, {1, 2}, {1, 1}};
constexpr int64_t kMostFetchedBytes = 64;  // of a step, by one thread
// Of a thread. The compiler needs the rest for addresses, and to load ahead.
constexpr int64_t kMostOperandsAndSums = 192;
constexpr int64_t kFoldRegisters = 32;
constexpr int64_t kTrialOperandsAndSums = 104;
// The most sums with which the small register file is sure to do, and with which it is worth a trial: of a
// kernel that reads rectangles, and of one that holds a pipeline's step, or costlier messages, too.
constexpr int64_t kSafeSums[] = {32, 16};
constexpr int64_t kTrialSums[] = {64, 32};

// How operands reach the multiply.
struct Feed {
  int slots = 0;        // in shared memory, or none for rectangles
  bool paired = false;  // two warps share each left fragment
  // Rectangles whose rows are too close take every second or fourth along these.
  Counts fold;
  int64_t depth_fold = 1;
  bool transposes = false;  // the left side, two fragments to a message
  bool packs = false;       // the right side, in messages that merge into large ones

  // Folded rows do not merge, and each message takes registers for its surface.
  bool folds() const { return fold.rows * fold.columns * depth_fold > 1; }
};

struct Needs {
  int64_t threads = 0;  // of a block
  int64_t sums = 0;     // registers of a thread, like the next
  int64_t operands = 0;
  int64_t shared = 0;  // bytes
};

// Doubles the tile `count` over, each time along the dimension where that adds the least overhang. False if
// the tile would outgrow them all.
bool grow(Draft& draft, Binding binding, const std::vector<int>& dims, int64_t count) {
  std::vector<Factor> factors;
  for (const int dim : dims) factors.push_back({dim, 1});
  const auto waste = [&](const Factor& factor) {
    const int64_t left = ceil_div(draft.left(factor.dim), factor.count);
    return static_cast<double>(round_up(left, 2)) / static_cast<double>(left);
  };
  for (; count > 1; count /= 2) {
    Factor& best = *std::ranges::min_element(factors, {}, waste);
    if (best.count >= draft.left(best.dim)) return false;
    best.count *= 2;
  }
  draft.add(binding, factors);
  return true;
}

class SystolicScheme {
 public:
  SystolicScheme(const Proposals& proposals, const std::shared_ptr<const Shape>& shape)
      : proposals_(proposals),
        target_(proposals.target),
        handle_(shape),
        shape_(*shape),
        element_(shape->of(Operand::A).element_bytes) {
    std::vector<int> places = concat(shape_.dims(Kind::Sample), shape_.dims(Kind::Pixel));
    std::ranges::reverse(places);
    sums_pixels_ = shape_.sums_pixels();
    fused_pixels_ = shape_.dims(Kind::Pixel).size() == 1;
    k_ = sums_pixels_ ? places[0] : shape_.channels(Role::K);
    rows_ = sums_pixels_ ? std::vector{shape_.channels(Role::M)} : places;
    columns_ = {shape_.channels(Role::N)};
    // Lanes are columns, and should write neighbours.
    if (shape_.of(Operand::C).unit == rows_[0]) std::swap(rows_, columns_);
  }

  void propose() const {
    std::vector<Feed> feeds;
    if (const std::optional<Feed> direct = rectangles()) feeds.push_back(*direct);
    for (int slots = 2; fused_pixels_ && slots <= (target_.split_barriers ? 3 : 2); slots++) {
      feeds.push_back({.slots = slots});
      // Phases skip taps, which pairs cannot.
      if (target_.systolic_pairs && shape_.dims(Kind::Phase).empty())
        feeds.push_back({.slots = slots, .paired = true});
    }
    for (const Counts unroll : kUnrolls) {
      for (const Counts warps : kWarps) {
        for (const Feed& feed : feeds) tile(unroll, warps, feed);
      }
    }
  }

 private:
  // The fold along `down` with which the operand is made of rectangles, or 0 if it is not.
  int64_t fold_of(Operand operand, int across, int down) const {
    const ViewTraits& traits = shape_.of(operand);
    const int64_t pitch = traits.strides[down] * element_;
    if (!traits.affine || traits.unit != across || traits.vector_bytes < 16 ||
        shape_.extents[across] * element_ % kMatrixDepthBytes != 0 || pitch < kMatrixDepthBytes)
      return 0;
    return static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(rectangle_limits::kLeastPitch, pitch)));
  }

  std::optional<Feed> rectangles() const {
    if (!target_.rectangle_messages || element_ >= 4) return std::nullopt;
    const bool swapped = shape_.gemm.dims[rows_[0]].role == Role::N;
    const Operand left = swapped ? Operand::B : Operand::A;
    const Operand right = swapped ? Operand::A : Operand::B;
    const int64_t rows = fold_of(left, k_, rows_[0]);
    const int64_t left_depth = element_ == 2 ? fold_of(left, rows_[0], k_) : 0;
    const int64_t columns = fold_of(right, k_, columns_[0]);
    const int64_t right_depth = fold_of(right, columns_[0], k_);
    if (rows + left_depth == 0 || columns + right_depth == 0) return std::nullopt;
    const int64_t depth = std::max({left_depth, right_depth, int64_t{1}});
    // A side whose rows run along k can follow a fold of it only as the halves of the left one's words.
    const bool in_halves = depth == 2 && element_ == 2 && shape_.extents[k_] % kMatrixDepthBytes == 0;
    if (depth > 1 && (columns != 0 || (rows != 0 && !in_halves))) return std::nullopt;
    return Feed{.fold = {std::max<int64_t>(rows, 1), std::max<int64_t>(columns, 1)},
                .depth_fold = depth,
                .transposes = rows == 0,
                .packs = columns == 0};
  }

  // The loops of the warps that multiply together. A pair's warps lie outside the unrolled loops, so that
  // each has a packed run of the left side's rows to read, and a run of columns to write.
  bool add_instructions(Draft& draft, Counts unroll, const Feed& feed) const {
    if (unroll.rows < (feed.transposes ? 2 : feed.fold.rows) || unroll.columns < feed.fold.columns)
      return false;
    const int64_t pair = feed.paired ? 2 : 1;
    draft.add(Binding::Unroll, k_, feed.depth_fold)
        .add(Binding::Depth, k_, kMatrixDepthBytes / element_)
        .add(Binding::Unroll, columns_[0], feed.fold.columns)
        .add(Binding::Columns, columns_[0], target_.lanes)
        .add(Binding::Unroll, rows_[0], feed.fold.rows)
        .add(Binding::Rows, rows_[0], kSystolicRows / pair);
    return grow(draft, Binding::Unroll, columns_, unroll.columns / feed.fold.columns) &&
           grow(draft, Binding::Unroll, rows_, unroll.rows / feed.fold.rows) &&
           grow(draft, Binding::Columns, columns_, pair) && grow(draft, Binding::Rows, rows_, pair);
  }

  void tile(Counts unroll, Counts warps, const Feed& feed) const {
    const bool staged = feed.slots != 0;
    const int64_t threads = warps.rows * warps.columns * target_.lanes;
    const int64_t sums = unroll.rows * unroll.columns * kSystolicRows;
    const int64_t operands = feed.depth_fold * (unroll.rows * 64 / target_.lanes + unroll.columns * 8);
    const int64_t sides =
        unroll.rows * warps.rows * kSystolicRows + unroll.columns * warps.columns * target_.lanes;
    const int64_t fetched = staged ? sides * kMatrixDepthBytes / threads : 0;
    if (sums + operands + (feed.folds() ? kFoldRegisters : 0) > kMostOperandsAndSums ||
        fetched > kMostFetchedBytes || threads > target_.max_threads || (feed.paired && warps.columns == 1))
      return;
    Draft draft(shape_);
    if (!add_instructions(draft, unroll, feed)) return;
    // A transposing copy takes a message, and an address, for every few bytes.
    const bool by_rows = shape_.of(Operand::A).unit == k_ && shape_.of(Operand::B).unit == k_;
    const int64_t depths =
        feed.depth_fold == 1 && draft.left(k_) > 1 && fetched * (by_rows ? 2 : 4) <= kMostFetchedBytes ? 2
                                                                                                       : 1;
    draft.add(Binding::Unroll, k_, depths);
    if (!grow(draft, Binding::Threads, columns_, warps.columns / (feed.paired ? 2 : 1)) ||
        !grow(draft, Binding::Threads, rows_, warps.rows))
      return;
    // One step, or steps that are not in a loop, have nothing to overlap with.
    const bool one_step = std::ranges::all_of(shape_.dims(Role::K), [&](int dim) {
      return shape_.gemm.dims[dim].extent->range.max <= draft.covered(dim);
    });
    if (one_step && feed.slots > 2) return;
    if (staged)
      draft.stage(Operand::A, one_step ? 1 : feed.slots).stage(Operand::B, one_step ? 1 : feed.slots);
    draft.rest(Binding::Loop, sums_pixels_ ? shape_.dims(Role::K) : concat({k_}, shape_.dims(Role::K)));
    Tiling tiling =
        draft
            .rest(feed.paired ? Binding::Blocks : Binding::Walk,
                  concat(concat(shape_.dims(Role::Batch), shape_.dims(Role::M)), shape_.dims(Role::N)))
            .finish();
    // The slots with padded rows, and what the driver keeps.
    const int64_t shared =
        staged ? feed.slots * sides * (depths * kMatrixDepthBytes + 16) + 2 * kDriverSharedBytes : 1;
    if (shared <= target_.shared_bytes) offer_register_files(tiling, feed, {threads, sums, operands, shared});
  }

  void offer_register_files(const Tiling& tiling, const Feed& feed, const Needs& needs) const {
    const bool staged = feed.slots != 0;

    // The planner takes the small register file where the occupancy leaves room for no other.
    const auto occupancy = [&](int registers) {
      return std::min({target_.registers_per_unit / registers / needs.threads,
                       target_.shared_bytes_per_unit / needs.shared, int64_t{8}});
    };
    const int64_t large = occupancy(target_.registers);
    const int64_t small = occupancy(target_.small_registers);
    const bool safe = needs.sums <= kSafeSums[staged ? 1 : 0] && feed.depth_fold == 1;
    if (!safe && large > 0) offer(tiling, feed, large);
    const bool crowded = staged || feed.transposes || feed.packs || feed.folds();
    const bool may_fit =
        needs.sums <= kTrialSums[crowded ? 1 : 0] && needs.sums + needs.operands <= kTrialOperandsAndSums;
    if (safe || (may_fit && small > large)) offer(tiling, feed, small);
  }

  void offer(Tiling tiling, const Feed& feed, int64_t occupancy) const {
    tiling.occupancy = static_cast<int>(occupancy);
    proposals_.add(handle_, tiling);
    if (feed.paired || !shape_.dims(Kind::Phase).empty()) return;
    tiling.reduction = Reduction::Pieces;
    proposals_.add(handle_, tiling);
  }

  const Proposals& proposals_;
  const Target& target_;
  const std::shared_ptr<const Shape>& handle_;
  const Shape& shape_;
  int64_t element_;
  bool sums_pixels_ = false;
  bool fused_pixels_ = false;
  int k_ = 0;
  // The dimensions that each side of the instruction may spread over, innermost first.
  std::vector<int> rows_;
  std::vector<int> columns_;
};

}  // namespace

void propose_systolic(const Proposals& proposals) {
  if (!suits_matrices(proposals.plain->gemm, proposals.target, kSystolicRows)) return;
  for (const std::shared_ptr<const Shape>& shape : matrix_shapes(proposals))
    SystolicScheme(proposals, shape).propose();
}

}  // namespace convjit
