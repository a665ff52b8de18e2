// Covers a warp's points with 2D block messages.
//
// The tensor is contiguous along one dimension, `across`, and has an even pitch along another, `down`. The
// points fall into rows of one block each, and neighbours merge up to 32 rows of 64 bytes. Points are known
// by their place in the tensor, so windows that overlap are read once. Every transfer has a surface of its
// own, which is just the rows of it that are in bounds: so padding, strides and tails along `down` need no
// mask, and a rectangle that is out of bounds altogether is moved off its surface.
//
// A surface is at least 64 bytes wide, and 128 where its start is not aligned, so narrower rows are reshaped:
// the surface takes only every second or fourth of them, which makes its pitch wide enough. The tiling says
// so, with `rows=w8/unroll=w2`. Along k that is a permutation, and both operands take it from the same loops.
#include <algorithm>
#include <bit>
#include <map>

#include "plan/access/warp_access.h"
#include "support/arithmetic.h"
#include "target/transfers.h"
#include "tiling/traits.h"

namespace convjit {
namespace {

using instruction::Rectangle;
using Form = Rectangle::Form;
using namespace rectangle_limits;

constexpr int kWord = 4;
constexpr int kBlockWords = 8;  // of a transposed block, and of one whose rows share the lanes
constexpr int kMostStoredRows = 8;

// The smallest rectangle of a kind.
struct Cell {
  Rectangle shape;
  int across = 0;
  int down = 0;
  int64_t spacing = 1;  // of its rows, along `down`
  int own = 1;          // the neighbours along `across` that a lane has
};

std::optional<Transfer> transfer_at(const View& view, const Position& position, const Cell& cell,
                                    Rectangle shape, int wanted_rows, const Point& corner) {
  const int element = bytes(view.storage.type);
  ExprMap<Expr> values;
  for (size_t d = 0; d < corner.size(); d++) values[position.variables[d]] = position.base[d] + corner[d];
  Expr offset = 0;
  Expr pitch = 0;
  Expr unit = 0;
  Expr inside = boolean(true);
  Expr first = 0;
  Expr end = wanted_rows;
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
      (pitch->range.max >= kPitchLimit && evaluate(pitch < kPitchLimit) == 0)) {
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
  Cover(const View& view, const Position& position, const Cell& cell, Use use)
      : view_(view),
        position_(position),
        cell_(cell),
        stores_(use == Use::Store),
        width_(cell.shape.row_bytes() / bytes(view.storage.type)),
        rows_at_once_(cell.shape.form == Form::Transposed ? kLanes
                                                          : std::max(1, kLanes / cell.shape.columns)),
        access_{.storage = view.storage} {
    for (const Expr& variable : position.variables) {
      Point& moves = moves_.emplace_back();
      for (const Axis& axis : view.axes) {
        const std::optional<int64_t> factor = coefficient(axis.index, variable);
        moves.push_back(factor.value_or(0));
        if (!factor) tangled_.push_back(static_cast<int>(moves_.size()) - 1);
      }
    }
  }

  std::optional<Access> of(std::span<const Group> groups) && {
    for (const Group& group : groups) {
      for (const Point& point : group) {
        if (point[cell_.across] % width_ >= cell_.own) return std::nullopt;
        const Point corner = corner_of(point);
        rows_.try_emplace(place_of(corner), Row{corner}).first->second.points++;
      }
    }
    for (const auto& [place, row] : rows_) {
      if (stores_ && row.points != cell_.own) return std::nullopt;
      if (row.source.transfer == LaneSource::kNowhere && !take_most(row.corner)) return std::nullopt;
    }
    for (const Group& group : groups) {
      std::vector<LaneSource>& sources = access_.groups.emplace_back();
      for (const Point& point : group) {
        const LaneSource row = rows_.at(place_of(corner_of(point))).source;
        sources.push_back({row.transfer, row.lane + static_cast<int>(point[cell_.across] % width_)});
      }
    }
    return std::move(access_);
  }

 private:
  // What a lane has of one block, in one row or in the rows that the lanes share.
  struct Row {
    Point corner;
    int points = 0;
    LaneSource source;
  };

  Point corner_of(Point point) const {
    point[cell_.across] -= point[cell_.across] % width_;
    return point;
  }

  // The indices of the tensor's axes, and the coordinates that those are no multiples of.
  Point place_of(const Point& point) const {
    Point place(view_.axes.size(), 0);
    for (size_t d = 0; d < point.size(); d++) {
      for (size_t a = 0; a < place.size(); a++) place[a] += moves_[d][a] * point[d];
    }
    for (const int dim : tangled_) place.push_back(point[dim]);
    return place;
  }

  // Returns null unless that row is wanted and still to be covered.
  Row* open_row(Point corner, int block, int row) {
    corner[cell_.across] += block * width_;
    corner[cell_.down] += row * cell_.spacing;
    const auto found = rows_.find(place_of(corner));
    return found == rows_.end() || found->second.source.transfer != LaneSource::kNowhere ? nullptr
                                                                                         : &found->second;
  }

  bool take_most(const Point& corner) {
    const bool merges = !stores_ && cell_.shape.form != Form::Transposed;
    const int most_rows = stores_ ? kMostStoredRows : merges ? kMostRows : kLanes;
    int rows = 0;
    while (rows < most_rows && open_row(corner, 0, rows) != nullptr) rows += rows_at_once_;
    // A store writes whole rectangles. A load may end early, which leaves some registers unused.
    const auto whole = static_cast<int>(std::bit_floor<unsigned>(rows));
    if (stores_ || whole > kLanes / 2) rows = whole;
    const auto is_full = [&](int blocks) {
      for (int i = 0; i < blocks * rows; i += rows_at_once_) {
        if (open_row(corner, i / rows, i % rows) == nullptr) return false;
      }
      return true;
    };
    for (int blocks = merges ? kMostRowBytes / cell_.shape.row_bytes() : 1; blocks >= 1; blocks /= 2) {
      if (is_full(blocks) && take(corner, blocks, rows)) return true;
    }
    return false;
  }

  bool take(const Point& corner, int blocks, int rows) {
    Rectangle shape = cell_.shape;
    shape.blocks = blocks;
    shape.rows = std::max(shape.rows, static_cast<int>(std::bit_ceil<unsigned>(rows)));
    std::optional<Transfer> transfer = transfer_at(view_, position_, cell_, shape, rows, corner);
    if (!transfer) return false;
    for (int block = 0; block < blocks; block++) {
      for (int row = 0; row < rows; row += rows_at_once_) {
        open_row(corner, block, row)->source = {static_cast<int>(access_.transfers.size()),
                                                (block * shape.rows + row) / rows_at_once_ * cell_.own};
      }
    }
    access_.transfers.push_back(std::move(*transfer));
    return true;
  }

  const View& view_;
  const Position& position_;
  const Cell& cell_;
  bool stores_;
  int64_t width_;  // of a block, in elements
  int rows_at_once_;
  std::vector<Point> moves_;  // by dimension, what it adds to each axis
  std::vector<int> tangled_;
  std::map<Point, Row> rows_;
  Access access_;
};

// The ways in which rows may follow one another: as a group's own points do, or else along any dimension.
std::vector<std::pair<int, int64_t>> directions(std::span<const Group> groups, int across) {
  const Point& origin = groups[0][0];
  std::vector<std::pair<int, int64_t>> found;
  for (const std::span<const Group> among : {groups.first(1), groups}) {
    for (int d = 0; d < std::ssize(origin); d++) {
      int64_t least = kUnbounded;
      for (const Group& group : among) {
        for (const Point& point : group)
          least = point[d] > origin[d] ? std::min(least, point[d] - origin[d]) : least;
      }
      if (d != across && least != kUnbounded) found.emplace_back(d, least);
    }
    if (!found.empty()) break;
  }
  return found;
}

// The cells that suit lanes which lie `moves` apart from lane 0, by dimension.
std::vector<Cell> cells_for(const View& view, const Position& position, const std::vector<Expr>& moves,
                            const Expr& lane, std::span<const Group> groups, Use use) {
  const int element = bytes(view.storage.type);
  const auto is_contiguous = [&](int dim) { return stride_along(view, position.variables[dim]) == 1; };
  std::vector<int> moving;
  for (int d = 0; d < std::ssize(moves); d++) {
    if (moves[d] != 0) moving.push_back(d);
  }
  std::ranges::stable_partition(moving, is_contiguous);
  // The left operand of tf32 has two rows in its lanes.
  if (moving.size() == 2 && element == kWord && use == Use::Load && moves[moving[0]] == lane % kBlockWords) {
    const int64_t spacing = moves[moving[1]]->range.max;
    if (moves[moving[1]] != lane / kBlockWords * spacing) return {};
    return {{{.element_bytes = kWord, .columns = kBlockWords, .rows = 2}, moving[0], moving[1], spacing}};
  }
  const int64_t step = moving.size() == 1 ? coefficient(moves[moving[0]], lane).value_or(0) : 0;
  if (step < 1 || element > kWord) return {};
  std::vector<Cell> cells;
  if (!is_contiguous(moving[0])) {
    const Rectangle shape{
        .form = Form::Transposed, .element_bytes = kWord, .columns = kBlockWords, .rows = kLanes};
    for (const auto& [dim, spacing] : directions(groups, moving[0])) {
      if (use != Use::Store && is_contiguous(dim))
        cells.push_back({shape, dim, moving[0], step, kBlockWords * kWord / element});
    }
    return cells;
  }
  const int64_t word = step * element;
  const bool packed = use == Use::LoadRight && step == 1 && element < kWord;
  if (!packed && word != 2 && word != kWord) return {};
  const Rectangle shape{.form = packed ? Form::Packed : Form::Plain,
                        .element_bytes = static_cast<int>(word),
                        .columns = kLanes,
                        .rows = packed ? kBlockWords * kWord / element : 1};
  for (const auto& [dim, spacing] : directions(groups, moving[0]))
    cells.push_back({shape, moving[0], dim, spacing, static_cast<int>(step)});
  return cells;
}

}  // namespace

std::optional<Access> plan_rectangles(const View& view, Position position, const Expr& lane,
                                      std::span<const Group> groups, Use use) {
  std::vector<Expr> moves;
  for (Expr& base : position.base) {
    const Expr first = substitute(base, {{lane, 0}});
    moves.push_back(std::exchange(base, first) - first);
  }
  std::optional<Access> best;
  for (const Cell& cell : cells_for(view, position, moves, lane, groups, use)) {
    std::optional<Access> access = Cover(view, position, cell, use).of(groups);
    if (access && (!best || access->transfers.size() < best->transfers.size())) best = std::move(access);
  }
  return best;
}

}  // namespace convjit
