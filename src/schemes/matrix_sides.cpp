#include "schemes/matrix_sides.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "support/arithmetic.h"

namespace convjit {
namespace {

// A side may waste this much on overhang, unless no side does better.
constexpr double kMostWaste = 1.2;

constexpr int64_t kStep =
    MatrixInstruction::kColumnStep;    // also the width of a rectangle within an instruction
constexpr int64_t kLeastColumns = 32;  // Fewer waste most of an instruction's time.
// Columns of pixels. Any of the first may be the one that fills the last wave, but lengths alone vary too
// much to be fitted. A few pixels are also cut evenly.
const std::vector<int64_t> kFittedPixels{32, 64, 96, 112, 128, 160, 192, 208, 224, 256};
const std::vector<int64_t> kLoosePixels{64, 128, 256};
constexpr int64_t kFewPixels = 1024;
const std::vector<int64_t> kChannelColumns{32, 64, 128, 256};
constexpr int64_t kManyChannels = 128;  // More are cut in double steps.
constexpr int64_t kShortestStrip = 24;
constexpr int64_t kLongestStrip = 128;
constexpr int64_t kMostChannelsBesideTaps = 64;
constexpr int64_t kMostTapsOutside = 4;  // of an instruction, along one axis

// `tile` is scratch space.
double waste(const Shape& shape, const Side& side, Point& tile) {
  tile.assign(shape.extents.size(), 1);
  for (const std::vector<Factor>* factors : {&side.instruction, &side.unroll, &side.threads}) {
    for (const Factor& factor : *factors) tile[factor.dim] *= factor.count;
  }
  double ratio = 1;
  for (size_t d = 0; d < tile.size(); d++) {
    if (tile[d] > 1)
      ratio *=
          static_cast<double>(round_up(shape.extents[d], tile[d])) / static_cast<double>(shape.extents[d]);
  }
  return ratio;
}

std::vector<Side> thrifty(const Shape& shape, std::vector<Side> sides) {
  Point tile;
  std::vector<double> wastes;
  for (const Side& side : sides) wastes.push_back(waste(shape, side, tile));
  const double most = wastes.empty() ? 0 : std::ranges::min(wastes) * kMostWaste;
  std::vector<Side> kept;
  for (size_t i = 0; i < sides.size(); i++) {
    if (wastes[i] <= most) kept.push_back(std::move(sides[i]));
  }
  return kept;
}

std::vector<int64_t> column_counts(const Shape& shape, int dim, int64_t threads,
                                   const MatrixInstruction& matrix) {
  const int64_t most = matrix.most_columns;
  if (most == matrix.least_columns) return {most};
  const int64_t extent = ceil_div(shape.extents[dim], threads);
  std::vector<int64_t> counts;
  if (shape.gemm.dims[dim].kind == Kind::Pixel) {
    const bool fitted =
        shape.gemm.dims[dim].parts.size() > 2 || shape.dims(Kind::Pixel).size() > 1 ||
        as_constant(shape.gemm.dims[dim].extent) ||
        (shape.gemm.dims[dim].parts.size() == 2 && shape.gemm.dims[dim].parts[0].kind == Kind::Pixel);
    counts = fitted ? kFittedPixels : kLoosePixels;
    if (fitted && extent < kFewPixels) counts = concat(counts, even_tiles(extent, kStep, most, 2));
  } else {
    counts = concat(even_tiles(extent, extent > kManyChannels ? 2 * kStep : kStep, most, 4), kChannelColumns);
    std::erase_if(counts, [&](int64_t count) { return count < std::min(kLeastColumns, extent); });
  }
  std::sort(counts.begin(), counts.end());
  counts.erase(std::unique(counts.begin(), counts.end()), counts.end());
  return counts;
}

}  // namespace

int64_t product(const std::vector<Factor>& factors) {
  int64_t total = 1;
  for (const Factor& factor : factors) total *= factor.count;
  return total;
}

std::vector<Side> linear_sides(const Shape& shape, int dim, As as, const MatrixStyle& style) {
  std::vector<Side> sides;
  for (const int64_t threads : style.threads) {
    for (const int64_t unroll : as == As::Rows ? style.row_unrolls : style.column_unrolls) {
      for (const int64_t count : as == As::Rows ? std::vector<int64_t>{style.matrix.rows}
                                                : column_counts(shape, dim, threads, style.matrix)) {
        if (as == As::Columns && threads > 1 && count * unroll < kLeastColumns) continue;
        sides.push_back({{{dim, count}}, {{dim, unroll}}, {{dim, threads}}});
      }
    }
  }
  return thrifty(shape, std::move(sides));
}

std::vector<Side> rectangle_sides(const Shape& shape, int h, int w, As as, const MatrixStyle& style) {
  std::vector<Side> sides;
  const std::vector<int> samples = shape.dims(Kind::Sample);
  for (const int64_t threads : style.threads) {
    std::vector<int> directions{h};
    if (threads > 1) directions.push_back(shape.extents[w] > kStep || samples.empty() ? w : samples[0]);
    for (const int across : directions) {
      const int64_t height = ceil_div(shape.extents[h], across == h ? threads : 1);
      for (const int64_t tall :
           as == As::Rows ? std::vector<int64_t>{style.matrix.rows / kStep}
                          : concat(even_tiles(height, 1, style.matrix.most_columns / kStep, 1),
                                   even_tiles(height, 1, style.matrix.most_columns / kStep / 2, 1))) {
        const std::vector<Factor> instruction{{w, kStep}, {h, tall}};
        sides.push_back({instruction, {}, {{across, threads}}});
        sides.push_back({instruction, {{w, 2}}, {{across, threads}}});
        if (as == As::Rows) sides.push_back({instruction, {{w, 2}, {h, 2}}, {{across, threads}}});
        // A warp's instruction is so low that several must make a square.
        if (as == As::Rows && tall < kStep) sides.push_back({instruction, {{h, 4}}, {{across, threads}}});
        if (as == As::Rows && shape.extents[w] % (2 * kStep) != 0)
          sides.push_back({instruction, {{h, 2}}, {{across, threads}}});
      }
    }
  }
  return thrifty(shape, std::move(sides));
}

std::vector<Side> strip_sides(const Shape& shape, int h, int w, As as, const MatrixStyle& style) {
  if (shape.extents[w] < kShortestStrip) return {};
  std::vector<Side> sides;
  for (const int64_t wide : as == As::Rows ? std::vector<int64_t>{style.matrix.rows}
                                           : even_tiles(shape.extents[w], kStep, kLongestStrip, 2)) {
    for (const int64_t threads : style.threads) {
      for (const int64_t tall : {1, 2, 4}) sides.push_back({{{w, wide}}, {{h, tall}}, {{h, threads}}});
    }
  }
  return thrifty(shape, std::move(sides));
}

std::vector<Side> tap_sides(const Shape& shape, int channel, As as, const MatrixStyle& style) {
  std::vector<int> taps = shape.dims(Kind::Tap);
  std::erase_if(taps, [&](int tap) { return shape.gemm.dims[tap].role != shape.gemm.dims[channel].role; });
  std::reverse(taps.begin(), taps.end());
  if (taps.empty()) return {};
  std::vector<Side> sides;
  const int64_t widest =
      std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(shape.extents[channel])), kStep,
                          std::min<int64_t>(kMostChannelsBesideTaps,
                                            as == As::Rows ? style.matrix.rows : style.matrix.most_columns));
  // A narrower side must fit the channels or their segments better.
  const int64_t grain = std::gcd(shape.extents[channel], shape.segment_grain(channel));
  for (int64_t width = widest;
       width >= std::max(kStep, widest / 4) && (width == widest || grain % (2 * width) != 0); width /= 2) {
    const int64_t first = shape.extents[taps[0]];
    for (const int64_t inside : as == As::Rows ? std::vector<int64_t>{style.matrix.rows / width}
                                               : even_tiles(first, 1, style.matrix.most_columns / width, 2)) {
      const std::vector<Factor> instruction{{channel, width}, {taps[0], inside}};
      // What is left of the taps and channels goes to registers and warps, in either order.
      std::vector<Factor> outside{{taps[0], even_tiles(ceil_div(first, inside), 1, kMostTapsOutside, 1)[0]}};
      for (size_t i = 1; i < taps.size(); i++)
        outside.push_back({taps[i], even_tiles(shape.extents[taps[i]], 1, kMostTapsOutside, 1)[0]});
      outside.push_back({channel, even_tiles(ceil_div(shape.extents[channel], width), 1, 3, 1)[0]});
      std::erase_if(outside, [](const Factor& factor) { return factor.count == 1; });
      sides.push_back({instruction, {}, {}});
      for (size_t i = 0; i < outside.size(); i++) {
        sides.push_back({instruction, {outside[i]}, {}});
        sides.push_back({instruction, {}, {outside[i]}});
        for (size_t j = i + 1; j < outside.size(); j++) {
          sides.push_back({instruction, {outside[i]}, {outside[j]}});
          sides.push_back({instruction, {outside[i], outside[j]}, {}});
        }
      }
    }
  }
  return thrifty(shape, std::move(sides));
}

std::vector<Side> gathered_pixel_sides(const Shape& shape, int h, int w, const MatrixStyle& style) {
  std::vector<Side> sides;
  for (int64_t wide = style.matrix.rows; wide >= 2 * kStep; wide /= 2) {
    const std::vector<Factor> instruction{{w, wide}, {h, style.matrix.rows / wide}};
    for (const int64_t threads : style.threads) {
      for (const int64_t tall : style.row_unrolls) {
        sides.push_back({instruction, {{h, tall}}, {{h, threads}}});
        if (threads > 1) sides.push_back({instruction, {{h, tall}}, {{w, threads}}});
      }
    }
  }
  return thrifty(shape, std::move(sides));
}

std::vector<Side> row_tap_sides(const Shape& shape, int channel, const MatrixStyle& style) {
  const std::optional<int> along = shape.tap_of(shape.dims(Kind::Pixel).back());
  std::vector<int> others = shape.dims(Kind::Tap);
  std::erase_if(others, [&](int tap) { return tap == along || tap == channel; });
  std::vector<Factor> row;
  if (along && along != channel) row.push_back({*along, shape.extents[*along]});
  std::vector<Side> sides;
  for (int64_t width = style.matrix.rows; width >= (others.empty() ? style.matrix.rows : 2 * kStep);
       width /= 2) {
    std::vector<Factor> instruction{{channel, width}};
    // Narrow channels leave room for taps of another axis, and the rest go to registers and warps.
    std::vector<Factor> outside;
    for (int64_t count = 1; count <= style.threads.back(); count++) outside.push_back({channel, count});
    for (const int tap : others) {
      const int64_t inside = tap == others.back() ? style.matrix.rows / width : 1;
      instruction.push_back({tap, inside});
      if (shape.extents[tap] > inside)
        outside.push_back({tap, even_tiles(ceil_div(shape.extents[tap], inside), 1, 3, 1)[0]});
    }
    for (const Factor& unroll : outside) {
      for (const Factor& threads : outside) {
        if (unroll.dim == channel || unroll.dim != threads.dim)
          sides.push_back({instruction, concat(row, {unroll}), {threads}});
      }
    }
  }
  return thrifty(shape, std::move(sides));
}

}  // namespace convjit
