#include "backend/sim/tile_map.h"

#include <algorithm>
#include <limits>

#include "backend/sim/fault.h"

namespace convjit::sim {
namespace {

std::vector<int64_t> evaluate_all(const std::vector<Expr>& expressions) {
  std::vector<int64_t> values(expressions.size());
  std::ranges::transform(expressions, values.begin(), evaluate);
  return values;
}

}  // namespace

TileMap::TileMap(const TensorMap& map, uintptr_t base)
    : map_(&map), extents_(evaluate_all(map.extents)), strides_(evaluate_all(map.strides)) {
  check_tensor(base);
  check_box();
  if (!map.im2col) return;
  lower_ = evaluate_all(map.im2col->lower);
  upper_ = evaluate_all(map.im2col->upper);
  check_im2col();
}

void TileMap::check_range(const char* field, int64_t value, int64_t low, int64_t high) const {
  if (value < low || value > high) {
    fault("tensor map {}: {} is {}, outside {} to {}", map_->name, field, value, low, high);
  }
}

void TileMap::check_tensor(uintptr_t base) const {
  const int size = map_->element_bytes;
  check_range("the rank", rank(), map_->im2col ? 3 : 1, 5);
  if (size != 1 && size != 2 && size != 4 && size != 8)
    fault("tensor map {}: no type has {} bytes", map_->name, size);
  if (base % 16 != 0) fault("tensor map {}: the base address is not a multiple of 16", map_->name);
  check_range("the innermost stride", strides_[0], size, size);
  check_range("the innermost step", map_->steps[0], 1, 1);
  for (int i = 0; i < rank(); ++i) {
    check_range("an extent", extents_[i], 1, int64_t{1} << 32);
    check_range("a stride", strides_[i], 0, (int64_t{1} << 40) - 1);
    check_range("a step", map_->steps[i], 1, 8);
    if (i > 0 && strides_[i] % 16 != 0)
      fault("tensor map {}: stride {} is not a multiple of 16", map_->name, strides_[i]);
  }
}

void TileMap::check_box() const {
  for (int i = 0; i < (map_->im2col ? 1 : rank()); ++i) {
    check_range("a box extent times its step", int64_t{map_->box[i]} * map_->steps[i], 1, 256);
  }
  if (row_bytes() % 16 != 0)
    fault("tensor map {}: a row of {} bytes is not a multiple of 16", map_->name, row_bytes());
  const int swizzle = swizzle_bytes();
  if (swizzle == 0) return;
  if (swizzle != 32 && swizzle != 64 && swizzle != 128)
    fault("tensor map {}: there is no {}-byte swizzle", map_->name, swizzle);
  // The driver accepts narrower rows, but does not say where they land.
  check_range("the width of a swizzled row", row_bytes(), swizzle, swizzle);
}

// Corners and tap offsets share 16 bits among the spatial dimensions.
int TileMap::corner_bits() const { return 16 / (rank() - 2); }

void TileMap::check_im2col() const {
  check_range("the number of pixels", map_->im2col->pixels, 1, 1024);
  const int64_t half = int64_t{1} << (corner_bits() - 1);
  for (size_t i = 0; i < lower_.size(); ++i) {
    check_range("a lower corner", lower_[i], -half, half - 1);
    check_range("an upper corner", upper_[i], -half, half - 1);
    if (lower_[i] >= extents_[i + 1] + upper_[i])
      fault("tensor map {}: nothing lies between the corners", map_->name);
  }
}

std::vector<TileRow> TileMap::rows(std::span<const int64_t> operands) const {
  const auto start = operands.first(rank());
  for (const int64_t coordinate : start) {
    check_range("a coordinate", coordinate, std::numeric_limits<int32_t>::min(),
                std::numeric_limits<int32_t>::max());
  }
  if (start[0] * map_->element_bytes % 16 != 0) {
    fault("misaligned: innermost coordinate {} of {} is not on a 16-byte boundary", start[0], map_->name);
  }
  return map_->im2col ? pixel_rows(start, operands.subspan(rank())) : box_rows(start);
}

TileRow TileMap::row_at(std::span<const int64_t> point) const {
  const auto clipped = [&](int64_t element) {
    return static_cast<int>(std::clamp<int64_t>(element, 0, map_->box[0])) * map_->element_bytes;
  };
  TileRow row{point[0] * strides_[0], clipped(-point[0]), clipped(extents_[0] - point[0])};
  for (int i = 1; i < rank(); ++i) {
    if (point[i] < 0 || point[i] >= extents_[i]) return {};
    row.offset += point[i] * strides_[i];
  }
  return row;
}

std::vector<TileRow> TileMap::box_rows(std::span<const int64_t> start) const {
  // No tile is larger than the 18-bit window of shared addresses.
  constexpr int64_t kMaxTileBytes = 1 << 18;
  int64_t count = 1;
  for (int i = 1; i < rank(); ++i) count *= map_->box[i];
  check_range("the size of a tile", count * row_bytes(), 1, kMaxTileBytes);
  std::vector<TileRow> result(count);
  std::vector<int64_t> point(start.begin(), start.end());
  for (TileRow& row : result) {
    row = row_at(point);
    for (int i = 1; i < rank(); ++i) {
      point[i] += map_->steps[i];
      if (point[i] < start[i] + int64_t{map_->box[i]} * map_->steps[i]) break;
      point[i] = start[i];
    }
  }
  return result;
}

std::vector<TileRow> TileMap::pixel_rows(std::span<const int64_t> start,
                                         std::span<const int64_t> taps) const {
  const int last = rank() - 1;
  for (int i = 1; i < last; ++i)
    check_range("the first pixel", start[i], lower_[i - 1], extents_[i] + upper_[i - 1] - 1);
  for (const int64_t tap : taps) check_range("a tap offset", tap, 0, (int64_t{1} << corner_bits()) - 1);
  std::vector<TileRow> result(map_->im2col->pixels);
  std::vector<int64_t> base(start.begin(), start.end());
  std::vector<int64_t> point;
  for (TileRow& row : result) {
    point = base;
    for (size_t i = 0; i < taps.size(); ++i) point[i + 1] += taps[i];
    row = row_at(point);
    for (int i = 1; i <= last; ++i) {
      base[i] += map_->steps[i];
      if (i == last || base[i] < extents_[i] + upper_[i - 1]) break;
      base[i] = lower_[i - 1];
    }
  }
  return result;
}

}  // namespace convjit::sim
