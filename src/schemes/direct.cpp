// Tilings in which each thread reads its operands straight from the tensors: for maps, and as a last resort.
#include <algorithm>

#include "schemes/schemes.h"
#include "target/transfers.h"

namespace convjit {
namespace {

constexpr int64_t kThreads = 256;  // of a block
constexpr int64_t kSumsInFlight = 4;
constexpr int64_t kLongestShortRow = 27;  // the taps of a 3x3x3 filter
constexpr int kMostTransposed = 8;        // vectors, in one thread's registers
constexpr int64_t kMostTurns = 32;        // of a loop in a CPU's block
constexpr int64_t kThreadsPerRun = 8;     // So many neighbouring threads fill a few sectors.
constexpr int64_t kWideRead = 4;          // elements
// Sums are split among blocks if each thread has this many terms, and the threads fill only a part of the
// device.
constexpr double kTermsToSplit = 24;
constexpr int kSplitOccupancy = 4;

// The dimensions in `dims`, from the one that moves least in the operand.
std::vector<int> by_stride(const Shape& shape, Operand operand, std::vector<int> dims) {
  const auto stride = [&](int dim) {
    const int64_t distance = std::abs(shape.of(operand).strides[dim]);
    return distance == 0 ? kUnbounded : distance;
  };
  std::stable_sort(dims.begin(), dims.end(), [&](int a, int b) { return stride(a) < stride(b); });
  return dims;
}

// The dimension along which elements are neighbours, or else lie several to a sector.
std::optional<int> nearest_dim(const ViewTraits& traits) {
  const auto is_near = [&](int64_t stride) {
    return stride > 0 && stride * traits.element_bytes < kSectorBytes;
  };
  const auto near = std::ranges::find_if(traits.strides, is_near);
  if (traits.unit || near == traits.strides.end()) return traits.unit;
  return static_cast<int>(near - traits.strides.begin());
}

// A count of at most `most` for the rest of `dim`. Sizes that vary get powers of two, so that few kernels
// serve them all.
int64_t share(const Shape& shape, const Draft& draft, int dim, int64_t most) {
  const int64_t left = draft.left(dim);
  if (most <= 1) return 1;
  if (as_constant(shape.gemm.dims[dim].extent)) return even_tiles(left, 1, most, 1)[0];
  return power_of_two_tile(left, most);
}

std::vector<int> reversed(std::vector<int> dims) {
  std::reverse(dims.begin(), dims.end());
  return dims;
}

// The 9 taps of a filter are such a row. A thread that takes several whole ones can move them as vectors.
bool is_short_odd_row(const Shape& shape, int dim) {
  const std::optional<int64_t> extent = as_constant(shape.gemm.dims[dim].extent);
  return extent && *extent % 2 == 1 && *extent <= kLongestShortRow && *extent > 1 &&
         shape.dims(Role::K).empty() && shape.of(Operand::A).unit != shape.of(Operand::C).unit;
}

// Each thread takes a vector of C, and as many of those as make vectors of A too.
void add_vectors(Draft& draft, const Shape& shape, const Target& target, const std::vector<int>& outputs) {
  const ViewTraits& a = shape.of(Operand::A);
  const ViewTraits& c = shape.of(Operand::C);
  const int64_t lanes =
      target.vector_bytes / std::max(c.element_bytes, target.unaligned_vectors || !shape.dims(Role::K).empty()
                                                          ? bytes(shape.gemm.accumulator())
                                                          : 1);
  int64_t taken = 1;
  for (const int dim : outputs) {
    if (c.strides[dim] != taken) break;
    if (is_short_odd_row(shape, dim) && taken == 1 && !target.unaligned_vectors) {
      draft.add(Binding::Unroll, dim, shape.extents[dim]);
      break;
    }
    const int64_t provable = dim == c.unit && !target.unaligned_vectors && shape.extents[dim] > lanes
                                 ? std::max<int64_t>(c.vector_bytes / c.element_bytes,
                                                     dim == a.unit ? a.vector_bytes / a.element_bytes : 1)
                                 : lanes;
    const int64_t count = std::min({shape.extents[dim], lanes / taken, provable});
    draft.add(taken == 1 ? Binding::Columns : Binding::Unroll, dim, count);
    taken *= count;
    if (count < shape.extents[dim]) break;
  }
  if (a.unit && draft.covered(*a.unit) == 1) {
    const int64_t width =
        target.unaligned_vectors ? lanes : std::min(a.vector_bytes / a.element_bytes, kMostTransposed);
    draft.add(
        Binding::Unroll, a.unit,
        is_short_odd_row(shape, *a.unit) ? shape.extents[*a.unit] : std::min(width, shape.extents[*a.unit]));
  }
}

std::vector<Tiling> for_cores(Draft draft, const Shape& shape, const std::vector<int>& outputs) {
  draft.rest(Binding::Loop,
             shape.gemm.a ? reversed(by_stride(shape, Operand::A, shape.dims(Role::K))) : std::vector<int>{});
  int64_t room = shape.dims(Role::K).empty() ? kThreads : 1;
  for (const int dim : outputs) {
    const int64_t count = share(shape, draft, dim, std::min(room, kMostTurns));
    draft.add(Binding::Loop, dim, count);
    room /= count;
  }
  return {Draft(draft).rest(Binding::Blocks, reversed(outputs)).finish(),
          draft.rest(Binding::Walk, reversed(outputs)).finish()};
}

std::vector<Tiling> for_threads(Draft draft, const Shape& shape, const Target& target,
                                const std::vector<int>& outputs) {
  const std::vector<int> sums =
      shape.gemm.a ? by_stride(shape, Operand::A, shape.dims(Role::K)) : std::vector<int>{};
  double vectors = 1;
  double terms = 1;
  for (const int dim : outputs) vectors *= static_cast<double>(draft.left(dim));
  for (const int dim : sums) terms *= static_cast<double>(draft.left(dim));
  const double device = static_cast<double>(target.units) * target.threads_per_unit / 2;
  int64_t slices = 1;
  while (slices < kThreads && vectors * static_cast<double>(slices) < device &&
         terms >= static_cast<double>(2 * slices * kSumsInFlight))
    slices *= 2;

  int64_t room = kThreads;
  const auto spread = [&](int dim, int64_t most) {
    // A block that stays in one phase skips the taps of the others, and so meets no structural zero.
    if (shape.gemm.b && shape.gemm.dims[dim].kind == Kind::Phase) return;
    const int64_t count = share(shape, draft, dim, std::min(most, room));
    draft.add(Binding::Threads, dim, count);
    room /= count;
  };
  const std::optional<int> a_unit =
      shape.gemm.b || !sums.empty() ? shape.of(Operand::A).unit : nearest_dim(shape.of(Operand::A));
  const bool sums_along_rows = !sums.empty() && sums[0] == a_unit;
  if (!sums.empty() && !sums_along_rows) {
    const int longest = std::ranges::max(sums, {}, [&](int dim) { return shape.extents[dim]; });
    draft.add(Binding::Unroll, longest, shape.gemm.b ? 1 : std::min(kSumsInFlight, shape.extents[longest]));
  }
  // A transposing warp reads and writes runs of several sectors.
  if (a_unit && !outputs.empty() && a_unit != outputs[0] && !sums_along_rows && !shape.gemm.b) {
    const bool wide_reads = draft.covered(*a_unit) >= kWideRead;
    // Where a row's length is odd, only a whole warp's stores fill sectors.
    if (wide_reads && draft.covered(outputs[0]) * shape.of(Operand::C).element_bytes <= 4)
      spread(outputs[0], target.lanes);
    spread(*a_unit, wide_reads ? kThreadsPerRun : 2 * kThreadsPerRun);
    spread(outputs[0], kThreadsPerRun);
    spread(*a_unit, room);
  }
  // Few sums are bound by the latency of their loads, so more threads share each, and a run is one sector.
  const int64_t run = vectors < target.units * kThreadsPerRun / 2.0 && !shape.gemm.b ? 2 : kThreadsPerRun;
  const int64_t for_sums = sums_along_rows ? slices : std::min(slices, kThreads / run);
  for (size_t i = 0; i < outputs.size() && !sums_along_rows; i++) spread(outputs[i], room / for_sums);
  const int64_t keep = sums_along_rows ? room / slices : 1;
  for (size_t i = 0; i < sums.size() && slices > 1; i++) spread(sums[i], room / keep);
  for (const int dim : outputs) spread(dim, room);

  draft.rest(Binding::Loop, reversed(sums));
  Tiling blocks = Draft(draft).rest(Binding::Blocks, reversed(outputs)).finish();
  Tiling walk = draft.rest(Binding::Walk, reversed(outputs)).finish();
  walk.occupancy = 2;
  if (vectors * static_cast<double>(for_sums) * kSplitOccupancy > device ||
      terms < kTermsToSplit * static_cast<double>(for_sums))
    return {blocks, walk};
  Tiling pieces = walk;
  pieces.reduction = Reduction::Pieces;
  pieces.occupancy = kSplitOccupancy;
  return {pieces, blocks, walk};
}

// The operand that neighbouring threads run along. A map that sums many terms reads far more than it writes,
// and needs its threads to share each sum rather than to transpose.
Operand leading_operand(const Shape& shape, const Target& target) {
  if (target.is_cpu() || !shape.gemm.a || shape.gemm.b) return Operand::C;
  double terms = 1;
  for (const int dim : shape.dims(Role::K)) terms *= static_cast<double>(shape.extents[dim]);
  const std::optional<int> unit = shape.of(Operand::A).unit;
  const bool transposes = unit && unit != shape.of(Operand::C).unit && shape.gemm.dims[*unit].role != Role::K;
  return transposes && terms >= 2 * kSumsInFlight ? Operand::A : Operand::C;
}

}  // namespace

std::vector<Tiling> direct_tilings(const Shape& shape, const Target& target) {
  if (!shape.gemm.transforms.empty()) return {transform_tiling(shape, target)};
  const std::vector<int> outputs =
      by_stride(shape, leading_operand(shape, target),
                concat(concat(shape.dims(Role::Batch), shape.dims(Role::M)), shape.dims(Role::N)));
  const auto complete = [&](const Draft& draft) {
    return target.is_cpu() ? for_cores(draft, shape, outputs) : for_threads(draft, shape, target, outputs);
  };
  const Draft scalars(shape);
  if (!shape.dims(Role::N).empty()) return complete(scalars);
  Draft vectors = scalars;
  add_vectors(vectors, shape, target, outputs);
  // Sums of transposed vectors may not fit the registers.
  const bool accumulates = shape.gemm.b || !shape.dims(Role::K).empty();
  return accumulates ? concat(complete(vectors), complete(scalars)) : complete(vectors);
}

}  // namespace convjit
