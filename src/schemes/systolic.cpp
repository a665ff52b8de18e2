// Tilings for dpas: some instructions a warp, some warps a block, and a way to feed them.
#include <algorithm>
#include <bit>

#include "outline/copies.h"
#include "outline/resources.h"
#include "schemes/matrix_formulations.h"
#include "schemes/schemes.h"
#include "support/arithmetic.h"
#include "target/transfers.h"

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
constexpr int64_t kMostOccupancy = 8;

// How operands reach the multiply.
struct Feed {
  int slots = 0;       // in shared memory, or none for rectangles
  bool dpasw = false;  // two warps share each left fragment
  // Rectangles whose rows are too close take every second or fourth along these.
  Counts fold;
  int64_t depth_fold = 1;
  bool transposes = false;  // the left side, two fragments to a message
  bool packs = false;       // the right side, in messages that merge into large ones

  // Folded rows do not merge, and each message takes registers for its surface.
  bool folds() const { return fold.rows * fold.columns * depth_fold > 1; }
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
  SystolicScheme(const Proposals& proposals, const std::shared_ptr<const Shape>& shape,
                 const MatrixInstruction& matrix)
      : proposals_(proposals),
        matrix_(matrix),
        target_(proposals.target),
        handle_(shape),
        shape_(*shape),
        element_(shape->of(Operand::A).element_bytes) {
    std::vector<int> places = concat(shape_.dims(Kind::Sample), shape_.dims(Kind::Pixel));
    std::ranges::reverse(places);
    is_weight_gradient_ = shape_.is_weight_gradient();
    fused_pixels_ = shape_.dims(Kind::Pixel).size() == 1;
    k_ = is_weight_gradient_ ? places[0] : shape_.channels(Role::K);
    rows_ = is_weight_gradient_ ? std::vector{shape_.channels(Role::M)} : places;
    columns_ = {shape_.channels(Role::N)};
    // Lanes are columns, and should write neighbours.
    if (shape_.of(Operand::C).unit == rows_[0]) std::swap(rows_, columns_);
  }

  void propose() const {
    std::vector<Feed> feeds;
    if (const std::optional<Feed> direct = rectangles()) feeds.push_back(*direct);
    for (int slots = 2; fused_pixels_ && slots <= (target_.split_barriers ? 3 : 2); slots++) {
      feeds.push_back({.slots = slots});
      // Phases skip taps, which dpasw cannot.
      if (target_.find(MatrixOpcode::Dpasw) != nullptr && shape_.dims(Kind::Phase).empty())
        feeds.push_back({.slots = slots, .dpasw = true});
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
    if (!traits.affine || traits.unit != across || traits.vector_bytes < rectangle_limits::kAlignment ||
        shape_.extents[across] * element_ % matrix_.depth_bytes != 0 || pitch < matrix_.depth_bytes)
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
    const bool in_halves = depth == 2 && element_ == 2 && shape_.extents[k_] % matrix_.depth_bytes == 0;
    if (depth > 1 && (columns != 0 || (rows != 0 && !in_halves))) return std::nullopt;
    return Feed{.fold = {std::max<int64_t>(rows, 1), std::max<int64_t>(columns, 1)},
                .depth_fold = depth,
                .transposes = rows == 0,
                .packs = columns == 0};
  }

  // The loops of the warps that multiply together. The two of dpasw lie outside the unrolled loops, so that
  // each has a packed run of the left side's rows to read, and a run of columns to write.
  bool add_instructions(Draft& draft, Counts unroll, const Feed& feed) const {
    if (unroll.rows < (feed.transposes ? 2 : feed.fold.rows) || unroll.columns < feed.fold.columns)
      return false;
    const int64_t pair = feed.dpasw ? 2 : 1;
    draft.add(Binding::Unroll, k_, feed.depth_fold)
        .add(Binding::Depth, k_, matrix_.depth_bytes / element_)
        .add(Binding::Unroll, columns_[0], feed.fold.columns)
        .add(Binding::Columns, columns_[0], target_.lanes)
        .add(Binding::Unroll, rows_[0], feed.fold.rows)
        .add(Binding::Rows, rows_[0], matrix_.rows / pair);
    return grow(draft, Binding::Unroll, columns_, unroll.columns / feed.fold.columns) &&
           grow(draft, Binding::Unroll, rows_, unroll.rows / feed.fold.rows) &&
           grow(draft, Binding::Columns, columns_, pair) && grow(draft, Binding::Rows, rows_, pair);
  }

  void tile(Counts unroll, Counts warps, const Feed& feed) const {
    const bool staged = feed.slots != 0;
    const int64_t threads = warps.rows * warps.columns * target_.lanes;
    DpasRegisters registers =
        DpasRegisters::of(matrix_, unroll.rows, unroll.columns, feed.depth_fold, target_);
    registers.pipelined = staged;
    registers.many_surfaces = feed.folds();
    registers.rearranges = feed.transposes || feed.packs;
    const int64_t sides =
        unroll.rows * warps.rows * matrix_.rows + unroll.columns * warps.columns * target_.lanes;
    const int64_t fetched = staged ? sides * matrix_.depth_bytes / threads : 0;
    if (!registers.fit_large_file() || fetched > kMostFetchedBytes || threads > target_.max_threads ||
        (feed.dpasw && warps.columns == 1))
      return;
    Draft draft(shape_);
    if (!add_instructions(draft, unroll, feed)) return;
    // A transposing copy takes a message, and an address, for every few bytes.
    const bool by_rows = shape_.of(Operand::A).unit == k_ && shape_.of(Operand::B).unit == k_;
    const int64_t depths =
        feed.depth_fold == 1 && draft.left(k_) > 1 && fetched * (by_rows ? 2 : 4) <= kMostFetchedBytes ? 2
                                                                                                       : 1;
    draft.add(Binding::Unroll, k_, depths);
    if (!grow(draft, Binding::Threads, columns_, warps.columns / (feed.dpasw ? 2 : 1)) ||
        !grow(draft, Binding::Threads, rows_, warps.rows))
      return;
    // One step, or steps that are not in a loop, have nothing to overlap with.
    const bool one_step = std::ranges::all_of(shape_.dims(Role::K), [&](int dim) {
      return shape_.gemm.dims[dim].extent->range.max <= draft.covered(dim);
    });
    if (one_step && feed.slots > 2) return;
    if (staged)
      draft.stage(Operand::A, one_step ? 1 : feed.slots).stage(Operand::B, one_step ? 1 : feed.slots);
    draft.rest(Binding::Loop,
               is_weight_gradient_ ? shape_.dims(Role::K) : concat({k_}, shape_.dims(Role::K)));
    Tiling tiling =
        draft
            .rest(feed.dpasw ? Binding::Blocks : Binding::Walk,
                  concat(concat(shape_.dims(Role::Batch), shape_.dims(Role::M)), shape_.dims(Role::N)))
            .finish();
    // The planner takes the small register file where the occupancy leaves room for no other.
    const int64_t row = depths * matrix_.depth_bytes;
    const int64_t most =
        std::min(kMostOccupancy, blocks_in_shared(feed.slots * sides * (row + bank_padding(row)), target_));
    const int64_t large = std::min(most, resident_blocks(threads, target_.registers, target_));
    const int64_t small = std::min(most, resident_blocks(threads, target_.small_registers, target_));
    const bool safe = registers.surely_fit_small_file() && feed.depth_fold == 1;
    if (!safe && large > 0) offer(tiling, feed, large);
    if (small > 0 && (safe || (registers.may_fit_small_file() && small > large))) offer(tiling, feed, small);
  }

  void offer(Tiling tiling, const Feed& feed, int64_t occupancy) const {
    tiling.occupancy = static_cast<int>(occupancy);
    proposals_.add(handle_, tiling);
    if (feed.dpasw || !shape_.dims(Kind::Phase).empty()) return;
    tiling.reduction = Reduction::Pieces;
    proposals_.add(handle_, tiling);
  }

  const Proposals& proposals_;
  const MatrixInstruction& matrix_;
  const Target& target_;
  const std::shared_ptr<const Shape>& handle_;
  const Shape& shape_;
  int64_t element_;
  bool is_weight_gradient_ = false;
  bool fused_pixels_ = false;
  int k_ = 0;
  // The dimensions that each side of the instruction may spread over, innermost first.
  std::vector<int> rows_;
  std::vector<int> columns_;
};

}  // namespace

void propose_systolic(const Proposals& proposals, const MatrixInstruction& matrix) {
  for (const std::shared_ptr<const Shape>& shape : matrix_shapes(proposals, matrix))
    SystolicScheme(proposals, shape, matrix).propose();
}

}  // namespace convjit
