#include "schemes/matrix_steps.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "schemes/matrix_sides.h"
#include "support/arithmetic.h"
#include "target/transfers.h"

namespace convjit {
namespace {

constexpr int64_t kMostChannelDepths = 6;  // instructions along the channels of a step that has no whole rows
constexpr int64_t kPixelDepths = 16;       // instructions along the pixels of a long step

int64_t depth_of(const Shape& shape, const MatrixInstruction& matrix) {
  return matrix.depth_bytes / bytes(shape.gemm.view(Operand::A).matrix_type());
}

}  // namespace

std::vector<Step> channel_steps(const Shape& shape, const MatrixInstruction& matrix) {
  const int channel = shape.channels(Role::K);
  const int64_t depth = depth_of(shape, matrix);
  const int64_t needed = ceil_div(shape.extents[channel], depth);
  const int64_t per_row = kBankRowBytes / matrix.depth_bytes;
  std::vector<int64_t> counts{std::min(needed, per_row)};
  if (needed % per_row != 0 && needed > per_row)
    counts.push_back(needed <= 2 * per_row ? needed : even_tiles(needed, 1, kMostChannelDepths, 1)[0]);
  if (needed % per_row == 2 && needed > per_row) counts.push_back(2);
  if (const int64_t grain = shape.segment_grain(channel); grain % depth == 0 && grain / depth % per_row != 0)
    counts.push_back(std::gcd(grain / depth, per_row));
  std::vector<Step> steps;
  for (const int64_t count : counts) steps.push_back({{{channel, depth}}, {{channel, count}}});
  return steps;
}

std::vector<Step> gathered_channel_steps(const Shape& shape, const MatrixInstruction& matrix,
                                         const std::vector<int>& taps) {
  const int channel = shape.channels(Role::K);
  const int64_t depth = depth_of(shape, matrix);
  const int64_t per_row = kBankRowBytes / matrix.depth_bytes;
  std::vector<Step> steps;
  std::vector<Factor> unrolled;
  const auto add_steps = [&] {
    for (const int64_t count : even_tiles(ceil_div(shape.extents[channel], depth), 1, per_row, per_row)) {
      if (std::has_single_bit<uint64_t>(count) && count * product(unrolled) <= kMostUnrolled)
        steps.push_back({{{channel, depth}}, concat(unrolled, {{channel, count}})});
    }
  };
  if (taps.empty()) add_steps();
  for (const int tap : taps) {
    unrolled.push_back({tap, shape.extents[tap]});
    add_steps();
  }
  return steps;
}

std::vector<Step> pixel_steps(const Shape& shape, const MatrixInstruction& matrix) {
  const std::vector<int> pixels = shape.dims(Kind::Pixel);
  const int64_t depth = depth_of(shape, matrix);
  const int w = pixels.back();
  if (const int64_t all = ceil_div(shape.extents[w], depth); pixels.size() == 1 && all < kPixelDepths / 4)
    return {{{{w, depth}}, {{w, all}}}};
  if (pixels.size() == 1)
    return {{{{w, depth}}, {{w, kPixelDepths / 4}}}, {{{w, depth}}, {{w, kPixelDepths / 2}}}};
  const int h = pixels[pixels.size() - 2];
  const int64_t width = shape.extents[w];
  std::vector<Step> steps;
  // Planar rows have margins, which a long row makes up for.
  const int64_t across = even_tiles(ceil_div(width, depth), 1, matrix.gathers() ? 4 : 2, 1)[0];
  for (int64_t most = kPixelDepths; most >= kPixelDepths / (matrix.gathers() ? 4 : 2); most /= 2)
    steps.push_back({{{w, depth}}, {{w, across}, {h, even_tiles(shape.extents[h], 1, most / across, 1)[0]}}});
  // An instruction can take two rows of half its depth, which fits narrow images better.
  constexpr int64_t kHalf = MatrixInstruction::kColumnStep;
  constexpr int64_t kMostHalves = kPixelDepths - 2;
  if (depth == 2 * kHalf && round_up(width, kHalf) < round_up(width, depth * across)) {
    const int64_t halves = even_tiles(ceil_div(width, kHalf), 1, kMostHalves / 2, 1)[0];
    steps.push_back(
        {{{w, kHalf}, {h, 2}},
         {{w, halves}, {h, even_tiles(ceil_div(shape.extents[h], 2), 1, kMostHalves / halves, 1)[0]}}});
  }
  return steps;
}

}  // namespace convjit
