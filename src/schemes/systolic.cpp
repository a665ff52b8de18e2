// Tilings for dpas: some instructions a warp, some warps a block, and a way to feed them.
#include <algorithm>
#include <bit>

#include "outline/copies.h"
#include "outline/messages.h"
#include "outline/resources.h"
#include "schemes/matrix_formulations.h"
#include "schemes/schemes.h"
#include "support/arithmetic.h"
#include "support/text.h"
#include "target/transfers.h"

namespace convjit {
namespace {

struct Counts {
  int64_t rows = 1;
  int64_t columns = 1;
};

// Sides that halve from 224 end in multiples of 7, and many counts of channels are multiples of 3.
constexpr int64_t kUnrolls[] = {7, 4, 3, 2, 1};
constexpr int64_t kWarps[] = {8, 7, 4, 3, 2, 1};
constexpr int64_t kSlices[] = {2, 4, 8};   // of k, within a block
constexpr int64_t kMostSlicedSums = 64;    // More would spill while the slices are added.
constexpr int64_t kMostFetchedBytes = 64;  // of a step, by one thread
constexpr int64_t kMostOccupancy = 8;
constexpr int64_t kMostWindowTaps = 3;
constexpr int64_t kMergedFragments = 4;
constexpr int kWord = 4;

std::vector<Counts> pairs_of(std::span<const int64_t> counts) {
  std::vector<Counts> pairs;
  for (const int64_t rows : counts) {
    for (const int64_t columns : counts) pairs.push_back({rows, columns});
  }
  return pairs;
}

// How operands reach the multiply.
struct Feed {
  int slots = 0;       // in shared memory, or none if each warp reads the tensors
  bool dpasw = false;  // two warps share each left fragment
  // An instruction takes every second or fourth along these: so that rectangles get rows that are far enough
  // apart, or a lane gets a word of results.
  Counts fold;
  int64_t depth_fold = 1;
  bool transposes = false;    // The left side comes two fragments to a message.
  bool packs = false;         // The right side comes in messages that merge into large ones.
  std::optional<int> window;  // This tap is unrolled, so that the rows are read once for all of it.

  // Folded rows do not merge, and each message takes registers for its surface.
  bool folds() const { return fold.rows * fold.columns * depth_fold > 1; }
};

// Multiplies the tile by `count`, each prime factor along the dimension where it adds the least overhang.
// False if the tile would outgrow them all, or an odd factor fits none of them exactly.
bool grow(Draft& draft, Binding binding, const std::vector<int>& dims, int64_t count) {
  std::vector<Factor> factors;
  for (const int dim : dims) factors.push_back({dim, 1});
  const auto left = [&](const Factor& factor) { return ceil_div(draft.left(factor.dim), factor.count); };
  while (count > 1) {
    const int64_t prime = count % 2 == 0 ? 2 : count;
    Factor& best = *std::ranges::min_element(factors, {}, [&](const Factor& factor) {
      return static_cast<double>(round_up(left(factor), prime)) / static_cast<double>(left(factor));
    });
    if (left(best) == 1 || (prime > 2 && left(best) % prime != 0)) return false;
    best.count *= prime;
    count /= prime;
  }
  draft.add(binding, factors);
  return true;
}

class SystolicScheme {
 public:
  // `places` are the samples and the pixels, starting with those that lie inside the instruction.
  SystolicScheme(const Proposals& proposals, std::shared_ptr<const Shape> shape,
                 const MatrixInstruction& matrix, const std::vector<int>& places)
      : proposals_(proposals),
        matrix_(matrix),
        target_(proposals.target),
        handle_(std::move(shape)),
        shape_(*handle_),
        element_(bytes(shape_.gemm.view(Operand::A).matrix_type())),
        is_weight_gradient_(shape_.is_weight_gradient()),
        k_(is_weight_gradient_ ? places[0] : shape_.channels(Role::K)),
        rows_(is_weight_gradient_ ? std::vector{shape_.channels(Role::M)} : places),
        columns_{shape_.channels(Role::N)} {
    // Lanes are columns, and should write neighbours.
    if (shape_.of(Operand::C).unit == rows_[0]) std::swap(rows_, columns_);
    height_ = std::max<int64_t>(power_of_two_tile(shape_.extents[rows_[0]], matrix.rows),
                                element_ == kWord ? 2 : 1);
  }

  void propose() const {
    for (const Feed& feed : feeds()) {
      for (const Counts unroll : pairs_of(kUnrolls)) {
        for (const Counts warps : pairs_of(kWarps)) tile(unroll, warps, feed);
      }
    }
  }

 private:
  std::vector<Feed> feeds() const {
    std::vector<Feed> all;
    const View& a = shape_.gemm.view(Operand::A);
    const std::optional<Feed> direct = rectangles();
    if (!a.is_computed() && !a.widened && (direct || shape_.of(left()).unit == k_))
      all.push_back(direct.value_or(Feed{}));
    if (const std::optional<int> tap = direct ? window_tap(*direct) : std::nullopt)
      all.emplace_back(*direct).window = tap;
    for (int slots = 2; slots <= (target_.split_barriers ? 3 : 2); slots++) {
      all.push_back({.slots = slots});
      // Phases skip taps, which dpasw cannot.
      if (target_.find(MatrixOpcode::Dpasw) != nullptr && shape_.dims(Kind::Phase).empty() &&
          height_ == matrix_.rows)
        all.push_back({.slots = slots, .dpasw = true});
    }
    // No message takes a single byte from each lane, so a lane gets two or four neighbours.
    if (shape_.of(Operand::C).element_bytes > 1 || shape_.of(Operand::C).unit != columns_[0]) return all;
    for (size_t i = 0, count = all.size(); i < count; i++) {
      for (const int64_t bytes : {2, kWord}) {
        if (all[i].fold.columns < bytes) all.emplace_back(Feed(all[i])).fold.columns = bytes;
      }
    }
    if (shape_.extents[columns_[0]] % (2 * target_.lanes) == 0)
      std::erase_if(all, [](const Feed& feed) { return feed.fold.columns == 1; });
    return all;
  }

  Operand left() const { return shape_.gemm.dims[rows_[0]].role == Role::N ? Operand::B : Operand::A; }

  std::optional<Feed> rectangles() const {
    const Operand right = left() == Operand::A ? Operand::B : Operand::A;
    const auto fold_of = [&](Operand operand, int across, int down) {
      return rectangle_fold(shape_, operand, across, down, target_);
    };
    const int64_t rows = fold_of(left(), k_, rows_[0]);
    const int64_t left_depth = element_ == 2 ? fold_of(left(), rows_[0], k_) : 0;
    const int64_t columns = fold_of(right, k_, columns_[0]);
    const int64_t right_depth = fold_of(right, columns_[0], k_);
    if (rows + left_depth == 0) return std::nullopt;
    int64_t depth = std::max({left_depth, right_depth, int64_t{1}});
    // A side whose rows run along k can follow a fold of it only as the halves of the left one's words.
    const bool in_halves = depth == 2 && element_ == 2 && shape_.extents[k_] % matrix_.depth_bytes == 0;
    if (depth > 1 && (columns != 0 || (rows != 0 && !in_halves))) depth = 1;
    return Feed{.fold = {std::max<int64_t>(rows, 1), std::max<int64_t>(columns, 1)},
                .depth_fold = depth,
                .transposes = rows == 0,
                .packs = right_depth != 0};
  }

  std::optional<int> window_tap(const Feed& feed) const {
    const std::optional<int> tap =
        left() == Operand::A && !is_weight_gradient_ ? shape_.tap_of(rows_[0]) : std::nullopt;
    const Point& strides = shape_.of(Operand::A).strides;
    const bool overlaps =
        tap && strides[*tap] == strides[rows_[0]] && shape_.extents[*tap] <= kMostWindowTaps;
    return overlaps && !feed.folds() && shape_.dims(Kind::Phase).empty() ? tap : std::nullopt;
  }

  // The loops of the warps that multiply together. The two of dpasw lie outside the unrolled loops, so that
  // each has a packed run of the left side's rows to read, and a run of columns to write.
  bool add_instructions(Draft& draft, Counts unroll, const Feed& feed) const {
    if (unroll.rows % (feed.transposes ? 2 : feed.fold.rows) != 0 || unroll.columns % feed.fold.columns != 0)
      return false;
    const int64_t pair = feed.dpasw ? 2 : 1;
    draft.add(Binding::Unroll, k_, feed.depth_fold)
        .add(Binding::Depth, k_, matrix_.depth_bytes / element_)
        .add(Binding::Unroll, columns_[0], feed.fold.columns)
        .add(Binding::Columns, columns_[0], target_.lanes)
        .add(Binding::Unroll, rows_[0], feed.fold.rows)
        .add(Binding::Rows, rows_[0], height_ / pair);
    // Only fragments that follow one another share a rectangle.
    const bool merges =
        feed.slots == 0 && target_.rectangle_messages && draft.left(rows_[0]) >= kMergedFragments;
    return grow(draft, Binding::Unroll, columns_, unroll.columns / feed.fold.columns) &&
           grow(draft, Binding::Unroll, merges ? std::vector{rows_[0]} : rows_,
                unroll.rows / feed.fold.rows) &&
           grow(draft, Binding::Columns, columns_, pair) && grow(draft, Binding::Rows, rows_, pair);
  }

  // A tile before its loops.
  struct Block {
    Draft draft;
    Feed feed;
    DpasRegisters registers;
    int64_t threads = 0;
    int64_t buffer_bytes = 0;
  };

  void tile(Counts unroll, Counts warps, const Feed& feed) const {
    const bool staged = feed.slots != 0;
    const int64_t threads = warps.rows * warps.columns * target_.lanes;
    DpasRegisters registers =
        DpasRegisters::of(matrix_, unroll.rows, unroll.columns, feed.depth_fold, target_);
    registers.pipelined = staged;
    // The bounds of a phase's taps crowd a pipeline as much.
    registers.many_surfaces = staged ? !shape_.dims(Kind::Phase).empty() : feed.folds();
    registers.rearranges = feed.transposes || feed.packs || feed.window;
    const int64_t sides = unroll.rows * warps.rows * height_ + unroll.columns * warps.columns * target_.lanes;
    const int64_t fetched = staged ? sides * matrix_.depth_bytes / threads : 0;
    if (!registers.fit_large_file() || fetched > kMostFetchedBytes || threads > target_.max_threads ||
        (feed.dpasw && warps.columns % 2 != 0))
      return;
    Draft draft(shape_);
    if (!add_instructions(draft, unroll, feed)) return;
    const bool deepens =
        feed.depth_fold == 1 && !feed.window && draft.left(k_) > 1 && 2 * fetched <= kMostFetchedBytes;
    draft.add(Binding::Unroll, k_, deepens ? 2 : 1)
        .add(Binding::Unroll, feed.window, shape_.extent(feed.window));
    if (!grow(draft, Binding::Threads, columns_, warps.columns / (feed.dpasw ? 2 : 1)) ||
        !grow(draft, Binding::Threads, rows_, warps.rows))
      return;
    if (deepens && !staged) registers.operands *= 2;
    const int64_t row = (deepens ? 2 : 1) * matrix_.depth_bytes;
    add_loops({draft, feed, registers, threads, feed.slots * sides * (row + bank_padding(row))}, Splits::Any);
    // Where the tiles are too few to fill the chip, a block's warps share the sum.
    int64_t all_threads = threads;
    for (const int dim : outputs(Role::M)) all_threads *= draft.left(dim);
    for (const int64_t slices : kSlices) {
      if (staged || registers.sums > kMostSlicedSums || slices > draft.left(k_) ||
          threads * slices > target_.max_threads ||
          all_threads * slices > int64_t{target_.units} * target_.threads_per_unit)
        break;
      add_loops({Draft(draft).add(Binding::Threads, k_, slices), feed, registers, threads * slices},
                Splits::None);
    }
  }

  // The dimensions of the result, with those of `outer` outside those of the other side.
  std::vector<int> outputs(Role outer) const {
    return concat(concat(shape_.dims(Role::Batch), shape_.dims(outer)),
                  shape_.dims(outer == Role::M ? Role::N : Role::M));
  }

  enum class Splits : uint8_t { Any, None };

  void add_loops(Block block, Splits splits) const {
    auto& [draft, feed, registers, threads, buffer_bytes] = block;
    // One step, or steps that are not in a loop, have nothing to overlap with.
    const bool one_step = std::ranges::all_of(shape_.dims(Role::K), [&](int dim) {
      return shape_.gemm.dims[dim].extent->range.max <= block.draft.covered(dim);
    });
    if (one_step && feed.slots > 2) return;
    if (feed.slots != 0)
      draft.stage(Operand::A, one_step ? 1 : feed.slots).stage(Operand::B, one_step ? 1 : feed.slots);
    draft.rest(Binding::Loop,
               is_weight_gradient_ ? shape_.dims(Role::K) : concat({k_}, shape_.dims(Role::K)));
    // The planner takes the small register file where the occupancy leaves room for no other.
    const int64_t most = std::min(kMostOccupancy, blocks_in_shared(buffer_bytes, target_));
    const int64_t large = std::min(most, resident_blocks(threads, target_.registers, target_));
    const int64_t small = std::min(most, resident_blocks(threads, target_.small_registers, target_));
    const bool safe = registers.surely_fit_small_file() && feed.depth_fold == 1 && !feed.window;
    if (feed.dpasw || !shape_.dims(Kind::Phase).empty()) splits = Splits::None;
    for (const Role outer : {Role::M, Role::N}) {
      // The other order can only help if the cache cannot keep B.
      if (outer == Role::N && typical(shape_.gemm.b->storage.span) <= target_.cache_bytes / 2) break;
      Tiling tiling =
          Draft(draft).rest(feed.dpasw ? Binding::Blocks : Binding::Walk, outputs(outer)).finish();
      if (height_ == 1) tiling.loops.push_back({shape_.gemm.dims[rows_[0]].name, 1, Binding::Rows});
      if (!safe && large > 0) offer(tiling, large, splits);
      if (small > 0 && (safe || (registers.may_fit_small_file() && small > large)))
        offer(tiling, small, splits);
    }
  }

  void offer(Tiling tiling, int64_t occupancy, Splits splits) const {
    tiling.occupancy = static_cast<int>(occupancy);
    for (const Reduction reduction :
         {Reduction::Whole, Reduction::Pieces, Reduction::Stream, Reduction::Atomic}) {
      if (reduction != Reduction::Whole && splits == Splits::None) break;
      if (reduction == Reduction::Atomic && proposals_.problem.attributes.deterministic) break;
      tiling.reduction = reduction;
      proposals_.add(handle_, tiling);
    }
  }

  const Proposals& proposals_;
  const MatrixInstruction& matrix_;
  const Target& target_;
  std::shared_ptr<const Shape> handle_;
  const Shape& shape_;
  int64_t element_;
  bool is_weight_gradient_;
  int k_;
  // The dimensions that each side of the instruction may spread over, innermost first.
  std::vector<int> rows_;
  std::vector<int> columns_;
  int64_t height_ = 0;  // the rows of an instruction
};

// The layouts that are worth giving to free weights. Rectangles deliver them packed if the result's channels
// are innermost. Else a staged copy wants the usual layout, and a direct read the order of a dpas.
std::vector<std::string> weights_layouts(const Proposals& proposals, const Shape& shape,
                                         const MatrixInstruction& matrix) {
  const Formulation& formulation = shape.formulation;
  if (!proposals.lays_out_weights() || shape.is_weight_gradient() || shape.gemm.b->needs_decoding() ||
      formulation.repack[1] || formulation.expand || formulation.band != 0 || formulation.pack != 1)
    return {formulation.weights};
  const std::string taps("def", proposals.problem.axes.size());
  const auto [summed, kept] =
      shape.is_output_channel(shape.channels(Role::K)) ? std::pair('b', 'c') : std::pair('c', 'b');
  const int element = shape.of(Operand::B).element_bytes;
  const int64_t row = shape.extents[shape.channels(Role::N)] * element;
  if (proposals.target.rectangle_messages && element > 1 && row % rectangle_limits::kLeastPitch == 0)
    return {format("a{}{}{}", taps, summed, kept)};
  return {formulation.weights,
          format("aBC{}{}{}{}{}{}", taps, matrix.depth_bytes / kWord, summed, proposals.target.lanes, kept,
                 element < kWord ? format("{}{}", kWord / element, summed) : "")};
}

}  // namespace

void propose_systolic(const Proposals& proposals, const MatrixInstruction& matrix) {
  const auto has_channels_innermost = [&](Operand operand) {
    const std::optional<int> unit = proposals.plain->of(operand).unit;
    return unit && proposals.plain->gemm.dims[*unit].kind == Kind::Channel;
  };
  // Whoever keeps activations in blocks of channels has laid them out for this instruction already.
  const ViewTraits& a = proposals.plain->of(Operand::A);
  const bool is_blocked =
      !a.affine && !a.remapped && a.vector_bytes >= kChunkBytes && has_channels_innermost(Operand::A);
  std::vector<std::shared_ptr<const Shape>> shapes;
  for (const std::shared_ptr<const Shape>& shape : matrix_shapes(proposals, matrix)) {
    // Packed, a depthwise layer would use a sixteenth of each instruction, which is the rate of vectors.
    const Problem& layer = proposals.problem;
    if (layer.groups > 1 && layer.groups == std::max(layer.in_channels, layer.out_channels) &&
        shape->formulation.band == 0)
      continue;
    const std::array<bool, 3>& repack = shape->formulation.repack;
    if (is_blocked && (repack[0] || (repack[1] && has_channels_innermost(Operand::B)))) continue;
    Formulation laid_out = shape->formulation;
    for (std::string& tag : weights_layouts(proposals, *shape, matrix)) {
      laid_out.weights = std::move(tag);
      if (auto own = laid_out == shape->formulation ? shape : proposals.shape(laid_out))
        shapes.push_back(std::move(own));
    }
  }
  for (const std::shared_ptr<const Shape>& shape : shapes) {
    const std::vector<int> samples = shape->dims(Kind::Sample);
    std::vector<int> pixels = shape->dims(Kind::Pixel);
    std::ranges::reverse(pixels);
    SystolicScheme(proposals, shape, matrix, concat(pixels, samples)).propose();
    // Samples waste nothing on a narrow image, have no padding, and are neighbours in a blocked layout.
    if (!samples.empty() && shape->extents[samples[0]] >= matrix.rows)
      SystolicScheme(proposals, shape, matrix, concat(samples, pixels)).propose();
  }
}

}  // namespace convjit
