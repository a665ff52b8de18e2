#include "outline/messages.h"

#include <bit>
#include <cmath>

#include "support/arithmetic.h"
#include "target/transfers.h"

namespace convjit {
namespace {

using namespace rectangle_limits;

constexpr int kWord = 4;
constexpr int kBlockRowBytes = 32;
constexpr int kMostBlockWords = 8;  // of a lane
constexpr int kMostStoredRows = 8;

double real(int64_t count) { return static_cast<double>(count); }

class MessageCounter {
 public:
  MessageCounter(const Outlined& at, Operand operand)
      : at_(at),
        operand_(operand),
        traits_(at.shape.of(operand)),
        element_(traits_.element_bytes),
        lanes_(at.target.lanes),
        rows_(*at.nest.innermost(Binding::Rows)),
        columns_(*at.nest.innermost(Binding::Columns)),
        depth_(*at.nest.innermost(Binding::Depth)) {}

  Messages count() && {
    const Multiplier& multiplier = at_.outline.multiplier;
    const int64_t elements = footprint(traits_, at_.shape.gemm.dims, operand_, at_.thread_tile,
                                       operand_ == Operand::C ? Overlaps::Apart : Overlaps::Shared);
    // Each warp of a pair has half of its tile, or half of the left operand.
    made_.bytes = real(elements * element_) / multiplier.matrix->warps;
    if (operand_ == Operand::C) {
      lanes_along(columns_, rows_, columns_.step);
    } else if (operand_ == multiplier.left) {
      left();
    } else {
      right();
    }
    return made_;
  }

 private:
  bool is_rectangle(const NestLoop& across, const NestLoop& down) const {
    const int64_t fold = rectangle_fold(at_.shape, operand_, across.dim, down.dim, at_.target);
    return fold != 0 && fold <= down.step;
  }

  // The bytes that each lane moves.
  double share() const { return made_.bytes / lanes_; }

  void merged_rectangles(const NestLoop& across, const NestLoop& down, int64_t most_rows,
                         int64_t most_bytes) {
    const int64_t rows = std::min(most_rows, at_.thread_tile[down.dim] / down.step);
    const int64_t row = std::min(most_bytes, at_.thread_tile[across.dim] * element_);
    made_.rectangles = std::ceil(made_.bytes / real(rows * row));
  }

  // Neighbouring lanes have `own` neighbouring elements each, of one row after another.
  void lanes_along(const NestLoop& across, const NestLoop& down, int64_t own) {
    const int64_t word = own * element_;
    const bool stores = operand_ == Operand::C;
    if (traits_.unit != across.dim) return each_lane(down);
    if (word != 2 && word != kWord) {
      made_.scattered = share() / real(std::min<int64_t>(word, traits_.vector_bytes));
    } else if (is_rectangle(across, down)) {
      merged_rectangles(across, down, stores ? kMostStoredRows : kMostRows,
                        stores ? word * lanes_ : kMostRowBytes);
    } else if (traits_.vector_bytes < kChunkBytes ||
               (traits_.affine && at_.shape.extents[across.dim] % (own * lanes_) != 0)) {
      made_.scattered = share() / real(std::min<int64_t>(word, traits_.vector_bytes));
    } else {
      // Rows that follow one another in memory make one block, unless each has a mask of its own.
      const bool dense = traits_.strides[down.dim] * down.step == own * lanes_ && !stores &&
                         at_.shape.gemm.dims[down.dim].kind != Kind::Pixel;
      made_.blocks = share() / real(word * (dense ? kMostBlockWords : 1));
    }
  }

  // Each lane moves its own run along `along`.
  void each_lane(const NestLoop& along) {
    const int64_t run = traits_.unit == along.dim
                            ? std::min<int64_t>(traits_.vector_bytes, at_.thread_tile[along.dim] * element_)
                            : element_;
    made_.scattered = share() / real(run);
    if (run < kWord && operand_ != Operand::C) made_.moves = share() / real(run);
  }

  void left() {
    if (traits_.unit == rows_.dim && element_ == 2 && is_rectangle(rows_, depth_)) {
      made_.rectangles = share() / kBlockRowBytes;
      made_.moves = share() / element_;
    } else if (element_ == kWord && is_rectangle(depth_, rows_)) {
      merged_rectangles(depth_, rows_, kMostRows, kMostRowBytes);
    } else {
      lanes_along(depth_, rows_, std::max<int64_t>(1, depth_.count / lanes_) * depth_.step);
      if (depth_.step > 1 || traits_.unit != depth_.dim) made_.moves = share() / element_;
      // A fragment that starts inside another is copied out of it, and its dpas may be cut in two.
      const double all = real(tile_elements(at_.shape.gemm.dims, operand_, at_.thread_tile) * element_);
      if (all > made_.bytes * at_.outline.multiplier.matrix->warps)
        made_.moves += 2 * (all - made_.bytes) / lanes_ / element_;
    }
  }

  void right() {
    const bool in_dpas_order =
        traits_.unit == depth_.dim && traits_.strides[columns_.dim] * element_ == kWord;
    if (in_dpas_order && columns_.step == 1) {
      made_.blocks = share() / (kWord * kMostBlockWords);
    } else if (is_rectangle(depth_, columns_)) {
      made_.rectangles = share() / kBlockRowBytes;
    } else if (is_rectangle(columns_, depth_) && columns_.step * element_ <= kWord) {
      merged_rectangles(columns_, depth_, kMostRows, kMostRowBytes);
      if (columns_.step > 1) made_.moves = share() / element_;
    } else {
      each_lane(depth_);
    }
  }

  const Outlined& at_;
  Operand operand_;
  const ViewTraits& traits_;
  int element_;
  int lanes_;
  const NestLoop& rows_;
  const NestLoop& columns_;
  const NestLoop& depth_;
  Messages made_;
};

}  // namespace

int64_t rectangle_fold(const Shape& shape, Operand operand, int across, int down, const Target& target) {
  const ViewTraits& traits = shape.of(operand);
  const View& view = shape.gemm.view(operand);
  const int64_t pitch = traits.strides[down] * traits.element_bytes;
  if (!target.rectangle_messages || !traits.affine || traits.unit != across ||
      traits.vector_bytes < kAlignment || view.is_computed() ||
      shape.extents[across] * traits.element_bytes % kBlockRowBytes != 0 || pitch < kBlockRowBytes)
    return 0;
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(kLeastPitch, pitch)));
}

Messages count_messages(const Outlined& outlined, Operand operand) {
  return MessageCounter(outlined, operand).count();
}

}  // namespace convjit
