#include "plan/multiply/descriptor.h"

#include "target/matrix.h"

namespace convjit {
namespace {

using instruction::MatrixInShared;

constexpr int kChunk = kDescriptorUnit;

// Where the hardware looks for element (n, k), relative to the start.
int64_t hardware_offset(const MatrixInShared& layout, int element, int64_t n, int64_t k) {
  const int width = layout.swizzle_bytes;
  const int per_chunk = kChunk / element;
  if (layout.k_major && width != 0) return n / 8 * layout.stride_bytes + n % 8 * width + k * element;
  if (layout.k_major)
    return n / 8 * layout.stride_bytes + n % 8 * kChunk + k / per_chunk * layout.leading_bytes +
           k % per_chunk * element;
  if (width == 0)
    return n / 8 * layout.stride_bytes + n % 8 * element + k % 8 * kChunk + k / 8 * layout.leading_bytes;
  const int per_row = width / element;
  return n / per_row * layout.leading_bytes + n % per_row * element + k % 8 * width +
         k / 8 * layout.stride_bytes;
}

}  // namespace

Result<Described> describe(const SharedTile& staged, const Position& position, const Layout& outer,
                           const Layout& depth, std::span<const Point> corners) {
  const int rank = static_cast<int>(position.base.size());
  const int element = bytes(staged.tile.storage.type);
  const int width = staged.tile.storage.swizzle_bytes;
  const int64_t start = staged.offset_bytes(Point(rank, 0));
  const auto offset = [&](int64_t n, int64_t k) {
    return staged.offset_bytes(outer.point(n, rank) + depth.point(k, rank)) - start;
  };
  const auto field = [&](int64_t n, int64_t k) { return n < outer.size() ? offset(n, k) : kChunk; };

  const bool k_major = offset(0, 1) == element;
  if (!k_major && element != 2) return reject("only 16-bit operands may be contiguous along m or n");
  const bool by_rows = k_major || width == 0;
  const int64_t stride = by_rows ? field(8, 0) : field(0, 8);
  const int64_t leading = !by_rows     ? field(width / element, 0)
                          : width != 0 ? kChunk
                                       : field(0, kChunk / element);
  for (const int64_t value : {stride, leading}) {
    if (!is_descriptor_field(value)) return reject("no descriptor has a stride of {} bytes", value);
  }
  Described described{.layout = {k_major, width, static_cast<int>(leading), static_cast<int>(stride)},
                      .starts = {.storage = staged.tile.storage}};
  for (int64_t i = 0; i < outer.size(); i += i < 8 ? 1 : 4) {
    if (offset(i, 0) != hardware_offset(described.layout, element, i, 0))
      return reject("its rows are not evenly spaced");
  }
  for (int64_t k = 0; k < depth.size(); k++) {
    if (offset(0, k) != hardware_offset(described.layout, element, 0, k))
      return reject("its k is not evenly spaced");
  }

  // Every instruction must meet the ends of rows where the first one does, so the row's last element comes
  // along.
  const Layout& along = k_major ? depth : outer;
  const int64_t in_row = std::min<int64_t>(staged.layout.modes[0].size, along.size(along.modes[0].dim));
  View plain = staged.tile;
  plain.storage.swizzle_bytes = 0;
  const Expr address = plain.offset() * element;
  const auto address_at = [&](const Point& point) {
    ExprMap<Expr> values;
    for (int d = 0; d < rank; d++) values[position.variables[d]] = position.base[d] + point[d];
    return substitute(address, values);
  };
  for (const Point& corner : corners) {
    const Expr first = address_at(corner);
    if (!is_multiple(first, kChunk)) return reject("an instruction would not start on 16 bytes");
    if (staged.layout.modes.back().step > 1 &&
        address_at(corner + along.point(in_row - 1, rank)) - first != (in_row - 1) * element) {
      return reject("an instruction would straddle two rows");
    }
    described.starts.groups.push_back({{static_cast<int>(described.starts.transfers.size()), 0}});
    described.starts.transfers.push_back({.offset = first});
  }
  return described;
}

}  // namespace convjit
