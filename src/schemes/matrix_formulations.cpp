#include "schemes/matrix_formulations.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "gemm/subsample.h"
#include "outline/planar_rows.h"
#include "target/transfers.h"

namespace convjit {
namespace {

constexpr int64_t kMostPackedChannels = 256;
constexpr int64_t kFullPackChannels =
    64;  // With so many, a pack of groups fills the rows of any instruction.
// A result with fewer channels is not worth repacking, and one with more is not worth fusing with its phases.
constexpr int64_t kLeastChannelsToRepack = 16;
constexpr int64_t kMostChannelsToFuse = 32;

// A filter is banded if it has so many taps, in all and in a row, and no more pairs of channels in a group.
constexpr int64_t kLeastBandedTaps = 64;
constexpr int64_t kLeastBandedRow = 7;
constexpr int64_t kMostBandedPairs = 16;
constexpr int64_t kMostChannelsToCross = 48;

// The channel dimension of an activation, or of the weights' rows.
std::optional<int> channel_of(const Shape& shape, Operand operand) {
  if (operand == Operand::C) return shape.find(Role::N, Kind::Channel);
  const std::optional<int> summed = shape.find(Role::K, Kind::Channel);
  return summed ? summed : shape.find(operand == Operand::A ? Role::M : Role::N, Kind::Channel);
}

// Whether tiles of the operand are aligned rows of channels as it is.
bool has_rows(const Shape& shape, Operand operand) {
  const ViewTraits& traits = shape.of(operand);
  // Only 16-bit weights can be read across the summed channel.
  const std::optional<int> summed = shape.find(Role::K, Kind::Channel);
  if (operand == Operand::B && traits.element_bytes != 2 && summed && traits.unit != summed) return false;
  return traits.unit && shape.gemm.dims[*traits.unit].kind == Kind::Channel &&
         traits.aligned_bytes >= kChunkBytes;
}

// Whether it pays to try a copy of such rows on whole sectors: taps read each many times.
bool has_odd_rows(const Shape& shape, Operand operand) {
  const ViewTraits& traits = shape.of(operand);
  return traits.pitch_bytes == kChunkBytes && !shape.dims(Kind::Tap).empty() &&
         shape.dims(Role::Batch).empty() && shape.extent(traits.unit) * traits.element_bytes > kChunkBytes;
}

// Whether the epilogue has sums for each sample, so that a tile must not cross from one to the next.
bool keeps_samples(const Shape& shape) {
  const std::optional<int> sample = shape.find(Role::M, Kind::Sample);
  return sample && shape.gemm.epilogue.sums && shape.gemm.epilogue.sums->keeps(shape.gemm.dims[*sample]);
}

// The counts of groups to pack: enough for one instruction's depth, and for all its rows.
std::vector<int64_t> packs(const Shape& plain, const MatrixInstruction& matrix) {
  const int64_t groups = plain.extent(plain.find(Role::Batch, Kind::Group));
  const int64_t element = plain.of(Operand::A).element_bytes;
  const int64_t a = plain.extent(channel_of(plain, Operand::A));
  const int64_t n = plain.extent(channel_of(plain, Operand::C));
  const int64_t depth = matrix.depth_bytes / element;
  const int64_t least =
      std::lcm(depth / std::gcd(depth, a), matrix.kColumnStep / std::gcd<int64_t>(matrix.kColumnStep, n));
  std::vector<int64_t> found;
  if (a * element % kChunkBytes == 0 && a >= depth) found.push_back(1);
  if (least * a <= kMostPackedChannels || groups == 1) found.push_back(std::min(least, groups));
  if (std::max(a, n) < kFullPackChannels)
    found.push_back(std::min(groups, kFullPackChannels / std::max(a, n)));
  if (found.empty()) found.push_back(1);
  std::sort(found.begin(), found.end());
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

// With each operand as it is, and repacked where that gives it rows.
std::vector<Formulation> repackings(const Shape& shape, const Problem& problem) {
  std::vector<Formulation> found{shape.formulation};
  const auto also = [&](const std::function<void(Formulation&)>& change) {
    for (size_t i = 0, count = found.size(); i < count; i++) change(found.emplace_back(found[i]));
  };
  const std::optional<int> summed = shape.find(Role::K, Kind::Channel);
  if (!has_rows(shape, Operand::A) || has_odd_rows(shape, Operand::A))
    also([](Formulation& f) { f.repack[0] = true; });
  if (!shape.is_weight_gradient() && shape.formulation.pack > 1) {
    also([](Formulation& f) { f.expand = true; });
  } else if (!has_rows(shape, Operand::B)) {
    // Weights whose layout is free can have the summed channel innermost from the start.
    if (problem.weights.any && summed && shape.is_output_channel(*summed) &&
        shape.of(Operand::B).element_bytes != 2) {
      for (Formulation& f : found) f.weights = "ac" + std::string("def", problem.axes.size()) + "b";
    }
    also([](Formulation& f) { f.repack[1] = true; });
  } else if (has_odd_rows(shape, Operand::B)) {
    also([](Formulation& f) { f.repack[1] = true; });
  }
  // Phases or taps interleave along the rows of such a result, which no tile can write in wide pieces.
  const std::optional<int> unit = shape.of(Operand::C).unit;
  const bool interleaved =
      unit && (shape.gemm.dims[*unit].kind == Kind::Phase || shape.gemm.dims[*unit].kind == Kind::Tap);
  const bool planar =
      unit && shape.gemm.dims[*unit].kind != Kind::Channel && !shape.dims(Kind::Phase).empty();
  if ((interleaved || planar) && shape.extent(channel_of(shape, Operand::C)) >= kLeastChannelsToRepack) {
    also([](Formulation& f) { f.repack[2] = true; });
  }
  return found;
}

// Few channels are fused with the taps or phases beside them, to fill an instruction.
std::vector<Formulation> channel_fusions(const Shape& shape, const Formulation& base) {
  std::vector<Formulation> found;
  const int64_t element = shape.of(Operand::A).element_bytes;
  const int channel = channel_of(shape, Operand::A).value();
  const int result = channel_of(shape, Operand::C).value();
  const std::vector<int> taps = shape.dims(Kind::Tap);
  const std::vector<int> phases = shape.dims(Kind::Phase);
  if (shape.extents[channel] * element > kChunkBytes || taps.empty() ||
      shape.find(Role::Batch, Kind::Group)) {
    found.push_back(base);
  } else if (base.repack[0] || has_rows(shape, Operand::A)) {
    Formulation windows = base;
    windows.repack[0] = windows.windows = true;
    if (shape.gemm.dims[channel].role == Role::K) windows.expand = std::exchange(windows.repack[1], false);
    found = {base, with_fusion(windows, shape, "x", {taps.back(), channel})};
  } else {
    // In the order of memory, so that windows that do not overlap become plain rows.
    const bool channels_last =
        shape.of(Operand::A).strides[channel] <= shape.of(Operand::A).strides[taps.back()];
    found = {
        with_fusion(base, shape, "x", channels_last ? concat(taps, {channel}) : concat({channel}, taps))};
    if (channels_last && taps.size() > 1)
      found.push_back(with_fusion(base, shape, "x", {taps.back(), channel}));
  }
  if (phases.empty()) return found;
  const bool channels_last = shape.of(Operand::C).unit == result;
  const bool few = shape.extents[result] <= kMostChannelsToFuse;
  // Fused phases also make whole rows of a planar result, for the price of the taps that they lack.
  const bool makes_rows = shape.of(Operand::C).unit == phases.back() && !base.repack[2] && !base.repack[1];
  for (size_t i = 0, count = found.size(); i < count; i++) {
    Formulation fused = with_fusion(found[i], shape, "q",
                                    channels_last ? concat(phases, {result}) : concat({result}, phases));
    if (few) found.push_back(fused);
    fused.expand = true;
    if (makes_rows || shape.extents[result] < MatrixInstruction::kColumnStep) found.push_back(fused);
  }
  return found;
}

// TMA skips the pixels of a channels-last tensor by itself.
std::vector<Formulation> subsamplings(const Proposals& proposals) {
  const Operand wide = subsampled_operand(proposals.problem);
  Formulation base{.subsample = true};
  base.repack[static_cast<int>(wide)] = true;
  const std::shared_ptr<const Shape> shape =
      has_rows(*proposals.plain, wide) ? nullptr : proposals.shape(base);
  if (!shape) return {};
  std::vector<Formulation> found;
  const std::vector<int> pixels = shape->dims(Kind::Pixel);
  for (const Formulation& repacked : repackings(*shape, proposals.problem)) {
    found.push_back(with_fusion(repacked, *shape, "p", concat(shape->dims(Kind::Sample), pixels)));
    found.push_back(with_fusion(repacked, *shape, "p", pixels));
  }
  return found;
}

// The pixels of a band. A wider one multiplies faster, but has more zeros.
std::vector<int> bands(const Problem& problem) {
  constexpr int kLeast = 16;
  constexpr int kMost = 128;
  int64_t taps = 1;
  for (const SpatialAxis& axis : problem.axes) taps *= axis.taps;
  const int64_t row = problem.axes.back().taps;
  const int64_t pairs = problem.in_channels / problem.groups * (problem.out_channels / problem.groups);
  std::vector<int> found;
  if (taps < kLeastBandedTaps || row < kLeastBandedRow || pairs > kMostBandedPairs) return found;
  for (int pixels = kLeast; pixels <= kMost && pixels <= 4 * row; pixels *= 2) found.push_back(pixels);
  return found;
}

}  // namespace

std::vector<std::shared_ptr<const Shape>> matrix_shapes(const Proposals& proposals,
                                                        const MatrixInstruction& matrix) {
  std::vector<std::shared_ptr<const Shape>> shapes;
  std::vector<Formulation> seen;
  const auto add = [&](const Formulation& formulation) {
    if (std::find(seen.begin(), seen.end(), formulation) != seen.end()) return;
    seen.push_back(formulation);
    if (std::shared_ptr<const Shape> shape = proposals.shape(formulation)) shapes.push_back(std::move(shape));
  };
  for (const int64_t pack : packs(*proposals.plain, matrix)) {
    const std::shared_ptr<const Shape> packed = proposals.shape({.pack = pack});
    if (!packed) continue;
    const std::vector<int> pixels = packed->dims(Kind::Pixel);
    const bool planar =
        packed->of(Operand::A).unit == pixels.back() || packed->of(Operand::C).unit == pixels.back();
    for (const Formulation& repacked : repackings(*packed, proposals.problem)) {
      for (const Formulation& formulation : channel_fusions(*packed, repacked)) {
        add(with_fusion(formulation, *packed, "p", concat(packed->dims(Kind::Sample), pixels)));
        const bool has_taps = !packed->dims(Kind::Tap).empty();
        // Rectangles and blocks need rows that are evenly spaced, which fused pixels are only if they are
        // dense.
        if (has_taps || matrix.is_systolic()) add(formulation);
        if (has_taps && packed->is_weight_gradient() && matrix.reads_shared() &&
            formulation.fusions.empty() &&
            packed->extent(channel_of(*packed, Operand::C)) <= kMostChannelsToCross) {
          Formulation crossed = formulation;
          crossed.cross = true;
          add(crossed);
        }
        if ((planar && !has_taps) || keeps_samples(*packed))
          add(with_fusion(formulation, *packed, "p", pixels));
      }
    }
  }
  if (can_subsample(proposals.problem)) std::ranges::for_each(subsamplings(proposals), add);
  for (const int pixels : bands(proposals.problem)) add({.band = pixels});
  return shapes;
}

bool needs_gathering(const Shape& shape) {
  const ViewTraits& a = shape.of(Operand::A);
  const int w = shape.dims(Kind::Pixel).back();
  if (!a.unit || a.element_bytes < 2 || shape.formulation.cross || shape.formulation.band != 0) return false;
  if (shape.gemm.dims[*a.unit].kind == Kind::Channel)
    return a.element_bytes == 4 && shape.is_weight_gradient();
  if (!a.affine || a.strides[w] > kMostGatheredStride || a.row_bytes < 4) return false;
  return shape.tap_of(w) || (a.element_bytes == 4 && !shape.is_weight_gradient());
}

bool shares_fragments(const Shape& shape) {
  constexpr int64_t kMostColumns = 96;
  const std::vector<int> pixels = shape.dims(Kind::Pixel);
  return !shape.is_weight_gradient() && pixels.size() > 1 && shape.tap_of(pixels.end()[-2]) &&
         shape.formulation.band == 0 && shape.of(Operand::A).unit == shape.channels(Role::K) &&
         shape.extents[shape.channels(Role::N)] <= kMostColumns;
}

}  // namespace convjit
