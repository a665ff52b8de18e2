#include "schemes/matrix_sides.h"

#include <algorithm>
#include <bit>

#include "support/arithmetic.h"
#include "target/matrix.h"

namespace convjit {
namespace {

// A side may waste this much on overhang, unless no side does better.
constexpr double kMostWaste = 1.2;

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

std::vector<int64_t> column_counts(const Shape& shape, int dim, int64_t threads, int64_t most) {
  if (most == kWarpColumns) return {kWarpColumns};
  const int64_t extent = ceil_div(shape.extents[dim], threads);
  std::vector<int64_t> counts;
  if (shape.gemm.dims[dim].kind == Kind::Pixel) {
    // Any of these may be the one that fills the last wave. Lengths alone vary too much to be fitted.
    const bool fitted =
        shape.gemm.dims[dim].parts.size() > 2 || shape.dims(Kind::Pixel).size() > 1 ||
        as_constant(shape.gemm.dims[dim].extent) ||
        (shape.gemm.dims[dim].parts.size() == 2 && shape.gemm.dims[dim].parts[0].kind == Kind::Pixel);
    counts = fitted ? std::vector<int64_t>{32, 64, 96, 112, 128, 160, 192, 208, 224, 256}
                    : std::vector<int64_t>{64, 128, 256};
    if (fitted && extent < 1024) counts = concat(counts, even_tiles(extent, 8, most, 2));
  } else {
    counts = concat(even_tiles(extent, extent > 128 ? 16 : 8, most, 4), {32, 64, 128, 256});
    std::erase_if(counts, [&](int64_t count) { return count < std::min<int64_t>(32, extent); });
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

std::vector<Side> linear_sides(const Shape& shape, int dim, bool as_rows, const MatrixStyle& style) {
  std::vector<Side> sides;
  for (const int64_t threads : style.threads) {
    for (const int64_t unroll : as_rows ? style.row_unrolls : style.column_unrolls) {
      for (const int64_t count :
           as_rows ? std::vector{style.rows} : column_counts(shape, dim, threads, style.most_columns)) {
        if (!as_rows && threads > 1 && count * unroll < 32) continue;
        sides.push_back({{{dim, count}}, {{dim, unroll}}, {{dim, threads}}});
      }
    }
  }
  return thrifty(shape, std::move(sides));
}

std::vector<Side> patch_sides(const Shape& shape, int h, int w, bool as_rows, const MatrixStyle& style) {
  std::vector<Side> sides;
  const std::vector<int> samples = shape.dims(Kind::Sample);
  for (const int64_t threads : style.threads) {
    std::vector<int> directions{h};
    if (threads > 1) directions.push_back(shape.extents[w] > 8 || samples.empty() ? w : samples[0]);
    for (const int across : directions) {
      const int64_t height = ceil_div(shape.extents[h], across == h ? threads : 1);
      for (const int64_t tall : as_rows ? std::vector{style.rows / 8}
                                        : concat(even_tiles(height, 1, style.most_columns / 8, 1),
                                                 even_tiles(height, 1, style.most_columns / 16, 1))) {
        const std::vector<Factor> instruction{{w, 8}, {h, tall}};
        sides.push_back({instruction, {}, {{across, threads}}});
        sides.push_back({instruction, {{w, 2}}, {{across, threads}}});
        if (as_rows) sides.push_back({instruction, {{w, 2}, {h, 2}}, {{across, threads}}});
        if (as_rows && shape.extents[w] % 16 != 0)
          sides.push_back({instruction, {{h, 2}}, {{across, threads}}});
      }
    }
  }
  return thrifty(shape, std::move(sides));
}

std::vector<Side> strip_sides(const Shape& shape, int h, int w, bool as_rows, const MatrixStyle& style) {
  if (shape.extents[w] < 24) return {};
  std::vector<Side> sides;
  for (const int64_t wide : as_rows ? std::vector{style.rows} : even_tiles(shape.extents[w], 8, 128, 2)) {
    for (const int64_t threads : style.threads) {
      for (const int64_t tall : {1, 2, 4}) sides.push_back({{{w, wide}}, {{h, tall}}, {{h, threads}}});
    }
  }
  return thrifty(shape, std::move(sides));
}

std::vector<Side> tap_sides(const Shape& shape, int channel, bool as_rows, const MatrixStyle& style) {
  std::vector<int> taps = shape.dims(Kind::Tap);
  std::reverse(taps.begin(), taps.end());
  if (taps.empty()) return {};
  std::vector<Side> sides;
  const int64_t widest =
      std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(shape.extents[channel])), 8,
                          std::min<int64_t>(64, as_rows ? style.rows : style.most_columns));
  for (int64_t width = widest; width >= std::max<int64_t>(8, widest / 4) &&
                               (width == widest || shape.extents[channel] % (2 * width) != 0);
       width /= 2) {
    const int64_t first = shape.extents[taps[0]];
    for (const int64_t inside :
         as_rows ? std::vector{style.rows / width} : even_tiles(first, 1, style.most_columns / width, 2)) {
      const std::vector<Factor> instruction{{channel, width}, {taps[0], inside}};
      // What is left of the taps and channels goes to registers and warps, in either order.
      std::vector<Factor> outside{{taps[0], even_tiles(ceil_div(first, inside), 1, 4, 1)[0]}};
      for (size_t i = 1; i < taps.size(); i++)
        outside.push_back({taps[i], even_tiles(shape.extents[taps[i]], 1, 4, 1)[0]});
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

}  // namespace convjit
