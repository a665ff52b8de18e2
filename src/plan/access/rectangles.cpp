// Covers a warp's groups with 2D block messages.
//
// The tensor is contiguous along one dimension, `across`, and has an even pitch along another, `down`. Each
// group is a small rectangle over those two, and neighbours merge up to 32 rows of 64 bytes. Every transfer
// has a surface of its own, which is just the rows of it that are in bounds: so padding, strides and tails
// along `down` need no mask, and a rectangle that is out of bounds altogether is moved off its surface.
//
// A surface is at least 64 bytes wide, and 128 where its start is not aligned, so narrower rows are reshaped:
// the surface takes only every second or fourth of them, which makes its pitch wide enough. The tiling says
// so, with `rows=w8/unroll=w2`. Along k that is a permutation, and both operands take it from the same loops.
#include <algorithm>
#include <map>

#include "plan/access/warp_access.h"
#include "target/transfers.h"
#include "tiling/traits.h"

namespace convjit {
namespace {

using instruction::Rectangle;
using namespace rectangle_limits;

struct Cell {
  Rectangle shape;
  int across = 0;
  int down = 0;
  int64_t spacing = 1;  // of its rows, along `down`
  // Two groups of 16-bit elements can share a cell that has 32-bit ones: as the halves of each element if it
  // is plain, and of each row if it is transposed.
  int parts = 1;
};

// The rectangle that a group is, when lane l is `step * l` along `lane_dim`.
std::optional<Cell> cell_of(const View& view, const Position& position, const Group& group, int lane_dim,
                            int step) {
  const int element = bytes(view.storage.type);
  const int size = static_cast<int>(group.size());
  const int run = size > 1 && group[1][lane_dim] != group[0][lane_dim] ? step : 1;
  if (size <= run) return std::nullopt;
  const auto other = static_cast<int>(std::ranges::mismatch(group[0], group[run]).in1 - group[0].begin());
  const int64_t spacing = group[run][other] - group[0][other];
  for (int i = 0; i < size; i++) {
    Point point = group[0];
    point[lane_dim] += i % run;
    point[other] += i / run * spacing;
    if (other == lane_dim || point != group[i]) return std::nullopt;
  }
  const bool one_depth = run == 1 && size * element == 32;
  const bool half = run == 1 && size == 8 && element == 2;
  if (stride_along(view, position.variables[lane_dim]) != 1) {
    if (spacing != 1 || !(one_depth || half)) return std::nullopt;
    return Cell{{.form = Rectangle::Form::Transposed, .element_bytes = 4, .columns = 8, .rows = kLanes},
                other,
                lane_dim,
                step,
                half ? 2 : 1};
  }
  if (half && step == 2) return Cell{{.element_bytes = 4, .columns = kLanes}, lane_dim, other, spacing, 2};
  const bool packed = one_depth && element < 4;
  if (element > 4 || run != step || (!packed && (size != 8 * step || step != (element == 1 ? 2 : 1))))
    return std::nullopt;
  return Cell{{.form = packed ? Rectangle::Form::Packed : Rectangle::Form::Plain,
               .element_bytes = element,
               .columns = kLanes * step,
               .rows = size / step},
              lane_dim,
              other,
              spacing};
}

std::optional<Transfer> transfer_at(const View& view, const Position& position, const Cell& cell,
                                    Rectangle shape, const Point& corner) {
  const int element = bytes(view.storage.type);
  ExprMap<Expr> values;
  for (size_t d = 0; d < corner.size(); d++) values[position.variables[d]] = position.base[d] + corner[d];
  Expr offset = 0;
  Expr pitch = 0;
  Expr unit = 0;
  Expr inside = boolean(true);
  Expr first = 0;
  Expr end = shape.rows;
  for (const Axis& axis : view.axes) {
    const std::optional<int64_t> across = coefficient(axis.index, position.variables[cell.across]);
    std::optional<int64_t> down = coefficient(axis.index, position.variables[cell.down]);
    if (!across || !down) return std::nullopt;
    *down *= cell.spacing;
    const Expr index = substitute(axis.index, values);
    offset = offset + index * axis.stride * element;
    pitch = pitch + axis.stride * (*down * element);
    unit = unit + axis.stride * *across;
    if (!axis.is_checked()) continue;
    if (*down == 0) {
      const Expr test = within(index, axis.extent);
      if (test != within(index + *across * (shape.row_bytes() / element - 1), axis.extent))
        return std::nullopt;
      inside = inside & test;
      continue;
    }
    if (*down < 0 || *across != 0) return std::nullopt;
    first = max(first, ceil_div(max(0 - index, 0), *down));
    end = min(end, ceil_div(max(axis.extent - index, 0), *down));
  }
  offset = offset + first * pitch;
  if (view.storage.alignment >= kBaseAlignment && is_multiple(offset, kBaseAlignment))
    shape.surface_bytes = kMostRowBytes;
  if (unit != 1 || view.storage.alignment < kAlignment || !is_multiple(offset, kAlignment) ||
      !is_multiple(pitch, kAlignment) || pitch->range.min < shape.surface_bytes ||
      pitch->range.max >= kPitchLimit) {
    return std::nullopt;
  }
  return Transfer{
      .offset = offset,
      .lanes = shape.rows * shape.row_bytes() / element / kLanes,
      .kind = RectangleTransfer{
          shape, {pitch, max(end - first, 1), select(inside & (first < end), 0 - first, -shape.rows)}}};
}

class Cover {
 public:
  Cover(const View& view, const Position& position, const Cell& cell, std::span<const Group> groups)
      : view_(view),
        position_(position),
        cell_(cell),
        size_(static_cast<int>(groups[0].size())),
        access_{.storage = view.storage, .groups = std::vector<std::vector<LaneSource>>(groups.size())} {
    for (size_t g = 0; g < groups.size(); g++) open_[groups[g][0]] = g;
  }

  std::optional<Access> finish(bool merges) && {
    if (open_.size() != access_.groups.size()) return std::nullopt;
    const int tallest = merges ? kMostRows / cell_.shape.rows : 1;
    const int widest = merges ? kMostRowBytes / cell_.shape.row_bytes() : 1;
    while (!open_.empty()) {
      bool taken = false;
      for (int wide = widest; wide >= 1 && !taken; wide /= 2) {
        for (int tall = tallest; tall >= 1 && !taken; tall /= 2)
          taken = take(open_.begin()->first, wide, tall);
      }
      if (!taken) return std::nullopt;
    }
    return std::move(access_);
  }

 private:
  bool take(const Point& corner, int wide, int tall) {
    const bool interleaved = cell_.shape.form == Rectangle::Form::Plain;
    const int64_t width = cell_.shape.row_bytes() / bytes(view_.storage.type);
    std::vector<Point> members;
    for (int i = 0; i < wide * tall; i++) {
      for (int64_t part = 0; part < cell_.parts; part++) {
        Point& point = members.emplace_back(corner);
        point[cell_.across] += i / tall * width + (interleaved ? part : part * size_);
        point[cell_.down] += i % tall * cell_.spacing * cell_.shape.rows;
        if (!open_.contains(point)) return false;
      }
    }
    Rectangle shape = cell_.shape;
    shape.blocks = wide;
    shape.rows *= tall;
    std::optional<Transfer> transfer = transfer_at(view_, position_, cell_, shape, corner);
    if (!transfer) return false;
    const int step = interleaved ? cell_.parts : 1;
    for (int m = 0; m < std::ssize(members); m++) {
      std::vector<LaneSource>& places = access_.groups[open_.extract(members[m]).mapped()];
      for (int i = 0; i < size_; i++)
        places.push_back(
            {static_cast<int>(access_.transfers.size()), (m / step * size_ + i) * step + m % step});
    }
    access_.transfers.push_back(std::move(*transfer));
    return true;
  }

  const View& view_;
  const Position& position_;
  const Cell& cell_;
  int size_;
  Access access_;
  std::map<Point, size_t> open_;  // the groups still to cover, by their corners
};

}  // namespace

std::optional<Access> plan_rectangles(const Frame& frame, const View& view, Position position,
                                      std::span<const Group> groups, Way way) {
  std::optional<Cell> cell;
  for (int d = 0; d < std::ssize(position.base); d++) {
    const std::optional<int64_t> step = coefficient(position.base[d], frame.lane);
    if (step == 0) continue;
    if (!step || cell) return std::nullopt;
    cell = cell_of(view, position, groups[0], d, static_cast<int>(*step));
    if (!cell) return std::nullopt;
    position.base[d] = position.base[d] - frame.lane * *step;
  }
  if (!cell || (way == Way::Store && cell->shape.form != Rectangle::Form::Plain)) return std::nullopt;
  return Cover(view, position, *cell, groups)
      .finish(way == Way::Load && cell->shape.form != Rectangle::Form::Transposed);
}

}  // namespace convjit
