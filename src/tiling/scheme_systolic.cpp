#include "tiling/scheme_systolic.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "target/matrix.h"
#include "tiling/matrix_formulations.h"

namespace convjit {
namespace {

struct Grid {
  int64_t rows = 1;
  int64_t columns = 1;
};

// Instructions of a warp, and warps of a block.
constexpr Grid kUnrolls[] = {{4, 4}, {4, 2}, {2, 4}, {4, 1}, {2, 2}, {1, 4}, {2, 1}, {1, 2}, {1, 1}};
constexpr Grid kWarps[] = {{8, 8}, {8, 4}, {4, 8}, {8, 2}, {4, 4}, {2, 8}, {8, 1}, {4, 2},
                           {2, 4}, {1, 8}, {4, 1}, {2, 2}, {1, 4}, {1, 2}, {1, 1}};
constexpr int64_t kMostFetchedBytes = 64;  // of a step, by one thread
constexpr int64_t kLeastPitch = 128;       // bytes, of a rectangle at any address

// The dimension that holds the role's channels, alone or fused with others.
int channels_of(const Shape& shape, Role role) {
  const std::vector<int> dims = shape.dims(role);
  const auto fused = std::ranges::find_if(dims, [&](int dim) {
    return std::ranges::count(shape.gemm.dims[dim].parts, Kind::Channel, &Dim::kind) != 0;
  });
  return fused != dims.end() ? *fused : shape.find(role, Kind::Channel).value();
}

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
    sums_pixels_ = shape_.gemm.dims[places[0]].role == Role::K;
    fused_pixels_ = shape_.dims(Kind::Pixel).size() == 1;
    k_ = sums_pixels_ ? places[0] : channels_of(shape_, Role::K);
    rows_ = sums_pixels_ ? std::vector{channels_of(shape_, Role::M)} : places;
    columns_ = {channels_of(shape_, Role::N)};
    // Lanes are columns, and should write neighbours.
    if (shape_.of(Operand::C).unit == rows_[0]) std::swap(rows_, columns_);
  }

  void propose() const {
    const bool swapped = shape_.gemm.dims[rows_[0]].role == Role::N;
    const Operand left = swapped ? Operand::B : Operand::A;
    const Operand right = swapped ? Operand::A : Operand::B;
    const bool direct = target_.rectangle_messages && element_ < 4 && has_rectangles(left, k_, rows_[0]) &&
                        (has_rectangles(right, k_, columns_[0]) || has_rectangles(right, columns_[0], k_));
    for (const Grid unroll : kUnrolls) {
      for (const Grid warps : kWarps) {
        if (direct) tile(unroll, warps, false);
        if (fused_pixels_) tile(unroll, warps, true);
      }
    }
  }

 private:
  bool has_rectangles(Operand operand, int across, int down) const {
    const ViewTraits& traits = shape_.of(operand);
    return traits.affine && traits.unit == across && traits.vector_bytes >= 16 &&
           shape_.extents[across] * element_ % kMatrixDepthBytes == 0 &&
           traits.strides[down] * element_ >= kLeastPitch;
  }

  void tile(Grid unroll, Grid warps, bool staged) const {
    const int64_t threads = warps.rows * warps.columns * target_.lanes;
    // Beside a pipeline, even 64 sums need the large register file.
    const bool large = unroll.rows * unroll.columns * kSystolicRows > (staged ? 16 : 32);
    const int64_t resident =
        target_.registers_per_unit / (large ? target_.registers : target_.small_registers);
    if (threads > std::min<int64_t>(resident, target_.max_threads)) return;
    Draft draft(shape_);
    draft.add(Binding::Depth, k_, kMatrixDepthBytes / element_)
        .add(Binding::Columns, columns_[0], target_.lanes)
        .add(Binding::Rows, rows_[0], kSystolicRows);
    if (!grow(draft, Binding::Unroll, columns_, unroll.columns) ||
        !grow(draft, Binding::Unroll, rows_, unroll.rows))
      return;
    const int64_t sides =
        unroll.rows * warps.rows * kSystolicRows + unroll.columns * warps.columns * target_.lanes;
    const int64_t fetched = staged ? sides * kMatrixDepthBytes / threads : 0;
    if (fetched > kMostFetchedBytes) return;
    // A transposing copy takes a message, and an address, for every few bytes.
    const bool by_rows = shape_.of(Operand::A).unit == k_ && shape_.of(Operand::B).unit == k_;
    const int64_t depths = draft.left(k_) > 1 && fetched * (by_rows ? 2 : 4) <= kMostFetchedBytes ? 2 : 1;
    draft.add(Binding::Unroll, k_, depths);
    if (!grow(draft, Binding::Threads, columns_, warps.columns) ||
        !grow(draft, Binding::Threads, rows_, warps.rows))
      return;
    // One step, or steps that are not in a loop, have nothing to overlap with.
    const bool one_step = std::ranges::all_of(shape_.dims(Role::K), [&](int dim) {
      return shape_.gemm.dims[dim].extent->range.max <= draft.covered(dim);
    });
    if (staged) draft.stage(Operand::A, one_step ? 1 : 2).stage(Operand::B, one_step ? 1 : 2);
    draft.rest(Binding::Loop, sums_pixels_ ? shape_.dims(Role::K) : concat({k_}, shape_.dims(Role::K)));
    Tiling tiling = draft
                        .rest(Binding::Walk, concat(concat(shape_.dims(Role::Batch), shape_.dims(Role::M)),
                                                    shape_.dims(Role::N)))
                        .finish();
    // Two slots with padded rows, and what the driver keeps.
    const int64_t shared = staged ? 2 * sides * (depths * kMatrixDepthBytes + 16) + 2048 : 1;
    if (shared > target_.shared_bytes) return;
    tiling.occupancy =
        static_cast<int>(std::min({resident / threads, target_.shared_bytes_per_unit / shared, int64_t{8}}));
    proposals_.add(handle_, tiling);
    if (!shape_.dims(Kind::Phase).empty()) return;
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

bool suits_systolic(const Gemm& gemm, const Target& target) {
  const View& a = gemm.a.value();
  const View& b = gemm.b.value();
  return multiplies(target, kSystolicRows, a.storage.type, b.storage.type) && !a.needs_decoding() &&
         !b.needs_decoding() && (a.storage.type != Scalar::F32 || gemm.may_round);
}

void propose_systolic(const Proposals& proposals) {
  if (!suits_systolic(proposals.plain->gemm, proposals.target)) return;
  for (const std::shared_ptr<const Shape>& shape : matrix_shapes(proposals))
    SystolicScheme(proposals, shape).propose();
}

}  // namespace convjit
