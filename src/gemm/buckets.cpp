#include "gemm/buckets.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <mutex>
#include <utility>

#include "problem/fusion.h"
#include "support/arithmetic.h"
#include "support/parallel.h"

namespace convjit {
namespace {

constexpr int64_t kLongSide = 16;
constexpr int64_t kLargestSmallSquare = 31;
constexpr int kRoundBits = 3;

int64_t round_up_to_bits(int64_t value, int significant) {
  const int dropped = static_cast<int>(std::bit_width(static_cast<uint64_t>(value))) - significant;
  return dropped <= 0 ? value : round_up(value, int64_t{1} << dropped);
}

int64_t middle_of_bucket(int64_t value, SizeKind kind) {
  if (kind == SizeKind::Count) return round_up_to_bits(value, 2);
  if (kind == SizeKind::Side) return value <= 64 ? value : round_up_to_bits(value, value <= 256 ? 3 : 2);
  if (value <= 16) return value;
  if (value <= 256) return value <= 48 ? 32 : 128;
  const int above = static_cast<int>(std::bit_width(static_cast<uint64_t>(value - 1)));
  return int64_t{1} << (above + above % 2 - 1);
}

int64_t shared_batch(int64_t batch) {
  return batch <= 1 ? batch : batch < 8 ? 4 : batch < 32 ? 16 : batch < 128 ? 64 : 256;
}

int64_t shared_short_side(int64_t side) { return side <= 2 ? side : side <= 4 ? 4 : side <= 8 ? 7 : 13; }

int64_t shared_long_side(std::span<const int64_t> sides) {
  double product = 1, shortest = HUGE_VAL;
  int count = 0;
  for (const int64_t side : sides) {
    if (side < kLongSide) continue;
    product *= static_cast<double>(side);
    shortest = std::min(shortest, static_cast<double>(side));
    count++;
  }
  // A narrow strip needs the tiles of a small image.
  const auto is_under = [&](double limit) {
    return product < limit * (count > 1 ? limit : 1) * (count > 2 ? limit : 1) || 3 * shortest < limit;
  };
  return is_under(32) ? 23 : is_under(64) ? 43 : is_under(128) ? 85 : is_under(384) ? 213 : 683;
}

// The multiples that could widen a vector, along the last axis and along the others.
struct Granules {
  int64_t inner = 1, outer = 1;
  int64_t shared_src = 1, shared_dst = 1;  // along the last axis of the images that share a bucket
  int64_t length = 1;                      // in place of `inner`, where no other axis has more than one pixel
};

int64_t widest_granule(const Problem& layer) {
  return std::max(row_elements(layer.src.type), row_elements(layer.dst.type));
}

// Where a tensor's pixels are contiguous, or hold only a few channels, the width of its vectors depends on
// the sizes' factors.
Granules granules_of(const Problem& layer, const SizeRule& rule) {
  const auto along_pixels = [](const TensorFormat& format) {
    return std::ranges::any_of(format.layout.modes, [](const Mode& mode) {
      return mode.stride == 1 && mode.size > 1 && mode.dim >= 2;
    });
  };
  const int64_t row = widest_granule(layer);
  const bool planar = along_pixels(layer.src) || along_pixels(layer.dst);
  const int64_t src = planar || layer.in_channels < row ? row : 1,
                dst = planar || layer.out_channels < row ? row : 1;
  const int64_t inner = std::max(src, dst);
  if (!rule.aligned_widths) return {inner, planar ? row : 1};
  return {inner, planar ? row : 1, src, dst, inner};
}

// The narrower tensor's sizes pick the buckets. The wider one follows it, so that together they are a problem
// that could be.
class Bucketing {
 public:
  Bucketing(const Problem& layer, const LayerSizes& sizes)
      : sizes_(sizes), transposed_(layer.transposed), src_leads_(layer.transposed || upsamples(layer)) {
    int varying = 0;
    for (size_t i = 0; i < sizes.rank; i++) {
      const SpatialAxis& axis = sizes.padded_axes[i];
      leaders_[i] = src_leads_ ? axis.input / axis.upsample : axis.output;
      if (axis.input == 1 && axis.output == 1) continue;
      before_last_ = std::exchange(last_, i);
      varying++;
    }
    const int64_t side = leaders_[last_];
    const bool is_round = side <= kLargestSmallSquare || side == round_up_to_bits(side, kRoundBits);
    kind_ = varying <= 1 ? SizeKind::Length : SizeKind::Side;
    shared_ = varying > 1 && !(is_round && side == leaders_[before_last_]);
  }

  Buckets with(const Granules& granules) const {
    Buckets buckets{.batch = shared_ ? Bucket{shared_batch(sizes_.batch)}
                                     : bucket_of(sizes_.batch, SizeKind::Count, 1)};
    for (size_t i = 0; i < sizes_.rank; i++) {
      const SpatialAxis& axis = sizes_.padded_axes[i];
      const int64_t inner = kind_ == SizeKind::Length ? granules.length : granules.inner;
      const int64_t granule = i + 1 == sizes_.rank ? inner : granules.outer;
      const int64_t wide = src_leads_ ? axis.output : axis.input;
      Bucket leader, follower;
      if (shared_) {
        int64_t own = src_leads_ ? granules.shared_src : granules.shared_dst;
        int64_t other = src_leads_ ? granules.shared_dst : granules.shared_src;
        if (wide == leaders_[i]) own = other = std::max(own, other);
        leader = shared_bucket(i, own);
        follower.multiple = shared_multiple(wide, i, other);
      } else {
        leader = own_bucket(leaders_[i], i, granule);
        follower.multiple = own_bucket(wide, i, granule).multiple;
      }
      follower.typical = std::max<int64_t>(following(axis, leaders_[i], leader.typical), 2);
      buckets.src[i] = src_leads_ ? leader : follower;
      buckets.dst[i] = src_leads_ ? follower : leader;
    }
    return buckets;
  }

 private:
  Bucket own_bucket(int64_t size, size_t axis, int64_t granule) const {
    const bool is_depth = kind_ == SizeKind::Side && axis < before_last_;
    return is_depth ? Bucket{round_up_to_bits(size, kRoundBits)} : bucket_of(size, kind_, granule);
  }

  int64_t shared_multiple(int64_t size, size_t axis, int64_t granule) const {
    return axis == last_ && size % granule == 0 ? granule : 1;
  }

  Bucket shared_bucket(size_t axis, int64_t granule) const {
    const int64_t size = leaders_[axis], multiple = shared_multiple(size, axis, granule);
    return {round_up(size < kLongSide ? shared_short_side(size) : shared_long_side(leaders_), multiple),
            multiple};
  }

  // The wider tensor's size once the narrower one's has gone from `leader` to `typical`.
  int64_t following(const SpatialAxis& axis, int64_t leader, int64_t typical) const {
    const int64_t growth = (typical - leader) * axis.upsample;
    if (src_leads_) return axis.output + (transposed_ ? growth * axis.stride : growth / axis.stride);
    const bool keeps_remainder = !shared_ && (kind_ == SizeKind::Side || leader <= 16);
    if (axis.stride == 1 || keeps_remainder) return axis.input + growth * axis.stride;
    // Each remainder of the input by the stride would otherwise be a bucket.
    const int64_t extent = (axis.taps - 1) * axis.dilation + 1;
    return typical * axis.stride + std::max<int64_t>(extent - axis.stride - 2 * axis.pad, 0);
  }

  const LayerSizes& sizes_;
  bool transposed_, src_leads_;
  std::array<int64_t, 3> leaders_{1, 1, 1};
  size_t last_ = 0, before_last_ = 0;  // of the axes that have more than one pixel
  SizeKind kind_;
  bool shared_;
};

double ratio(int64_t a, int64_t b) {
  return static_cast<double>(std::max(a, b) + 1) / static_cast<double>(std::min(a, b) + 1);
}

}  // namespace

Bucket bucket_of(int64_t value, SizeKind kind, int64_t granule) {
  const int64_t middle = middle_of_bucket(value, kind);
  int64_t multiple = power_of_two_in(value, granule);
  // Each multiple is another kernel for every tiling, and the narrowest vectors gain the least.
  if (kind == SizeKind::Length && multiple * 2 < granule) multiple = 1;
  if (middle == value && value <= 16) return {value, multiple};
  if (power_of_two_in(middle, granule) == multiple) return {middle, multiple};
  return {round_up(middle, granule) - multiple % granule, multiple};
}

Buckets buckets_of(const Problem& layer, const LayerSizes& sizes, const SizeRule& rule) {
  return Bucketing(layer, sizes).with(granules_of(layer, rule));
}

SizeClass size_class(const Problem& layer, const LayerSizes& sizes) {
  const Bucketing bucketing(layer, sizes);
  const int64_t row = widest_granule(layer);
  SizeClass found{bucketing.with({}), bucketing.with({row, row, row, row, row})};
  for (size_t i = 0; i < sizes.rank; i++) {
    const SpatialAxis& axis = sizes.padded_axes[i];
    const auto [before, after] = margins_of(layer, axis);
    // A tensor that is shorter than a step has fewer phases, and a size of 1 is a constant.
    const int64_t step = std::max<int64_t>(axis.stride * axis.dilation, 2);
    const int64_t stored = axis.input / axis.upsample;
    found.axes[i] = {std::min(stored, step), std::min(axis.output, std::max(step, axis.upsample)),
                     stored == axis.output ? 1 : 0, after,
                     // It says whether a reflection or a wrap has enough pixels.
                     std::min(axis.input, std::max(before, after) + 1)};
  }
  return found;
}

std::vector<std::vector<int64_t>> bucket_examples(const Problem& layer, const Sizing& sizing,
                                                  const SizeRange& range) {
  using Nearest = std::map<Buckets, std::pair<double, int64_t>>;  // the distance, and the sizes' number
  const auto offer = [](Nearest& nearest, const Buckets& buckets, std::pair<double, int64_t> example) {
    auto& known = nearest.try_emplace(buckets, example).first->second;
    known = std::min(known, example);
  };
  const RangeSizes all(range, layer.axes.size() + 2);
  const Granules granules = granules_of(layer, {});
  std::mutex mutex;
  Nearest overall;
  parallel_pieces(all.count(), RangeSizes::kPiece, [&](int64_t begin, int64_t end) {
    Nearest nearest;
    std::vector<int64_t> src;
    for (int64_t number = begin; number < end; number++) {
      all.get(number, src);
      const Buckets buckets = Bucketing(layer, sizing.at(src)).with(granules);
      double distance = ratio(src[0], buckets.batch.typical);
      for (size_t i = 2; i < src.size(); i++) distance *= ratio(src[i], buckets.src[i - 2].typical);
      offer(nearest, buckets, {distance, number});
    }
    const std::lock_guard lock(mutex);
    for (const auto& [buckets, example] : nearest) offer(overall, buckets, example);
  });
  std::vector<std::vector<int64_t>> examples;
  for (const auto& [buckets, example] : overall) all.get(example.second, examples.emplace_back());
  return examples;
}

}  // namespace convjit
