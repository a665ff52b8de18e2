// Cuts a shared tile into the pieces that threads copy, each as wide as both of its sides allow.
#include <algorithm>
#include <utility>

#include "outline/copies.h"
#include "outline/registers.h"
#include "plan/buffer/copy.h"
#include "support/arithmetic.h"
#include "target/transfers.h"
#include "tiling/traits.h"

namespace convjit {
namespace {

constexpr int kShortRowBytes = 8;
constexpr int kWord = 4;
// Asynchronous copies need no registers, only addresses.
constexpr int kAsynchronousBatch = 16;

// The coordinates from the one that moves least in the tensor to the one that moves most.
std::vector<int> tensor_order(const SharedTile& staged) {
  std::vector<std::pair<int64_t, int>> strides;
  for (int i = 0; i < static_cast<int>(staged.coordinates.size()); i++) {
    const int64_t stride = std::abs(stride_along(staged.global, staged.coordinates[i].variable));
    strides.emplace_back(stride == 0 ? kUnbounded : stride, i);
  }
  std::sort(strides.begin(), strides.end());
  std::vector<int> order;
  for (const auto& [stride, i] : strides) order.push_back(i);
  return order;
}

// With stride phases fused into channels, the first coordinate leaves a row of the tensor after a few
// elements, and it is the pixels that go on along it. Neighbouring threads then take those, or each would
// have a sector of its own.
bool pixels_continue_rows(const SharedTile& staged, const std::vector<int>& order) {
  if (order.size() < 2) return false;
  const TileCoordinate& first = staged.coordinates[order[0]];
  const int64_t run = stride_along(staged.global, staged.coordinates[order[1]].variable);
  return run > 1 && run < first.extent && run * bytes(staged.global.storage.type) < kSectorBytes &&
         stride_along(staged.global, first.variable, run) != run;
}

// The points of a piece, a vector at a time.
std::vector<Group> vectors_of(const Point& piece, const Point& vector, int along) {
  const int rank = static_cast<int>(piece.size());
  std::vector<Group> groups(piece[along] / vector[along]);
  for (size_t g = 0; g < groups.size(); g++) {
    for (int64_t i = 0; i < vector[0] * (rank > 1 ? vector[1] : 1); i++) {
      Point& point = groups[g].emplace_back(rank, 0);
      point[0] = i % vector[0];
      if (rank > 1) point[1] = i / vector[0];
      point[along] += static_cast<int64_t>(g) * vector[along];
    }
  }
  return groups;
}

// The vectors that cover the tile along a coordinate in which the tensor is contiguous. A halo starts inside
// one.
Cover cover_along(const SharedTile& staged, int along, int widest) {
  const TileCoordinate& c = staged.coordinates[along];
  if (stride_along(staged.global, c.variable) != 1) return {.elements = c.extent};
  const auto row = std::ranges::find_if(staged.global.axes, [&](const Axis& axis) {
    return axis.stride == 1 && coefficient(axis.index, c.variable) == 1 && axis.bound != Bound::Ignored;
  });
  const bool plain = row != staged.global.axes.end();
  const int64_t start = plain ? floor_mod(constant_term(row->index), widest) : 0;
  const SharedTile shifted =
      plain ? with_margins(staged, along, start, round_up(start + c.extent, widest)) : staged;
  const int64_t aligned =
      vector_width(shifted.global, shifted.coordinates[along].variable, widest, Masks::One);
  return cover_of(start, c.extent, plain ? aligned : power_of_two_in(c.extent, aligned));
}

// Each thread turns `cover.width` neighbours of several rows into as many vectors of the buffer. Neighbouring
// threads take that many of a buffer row's vectors, which lie in different banks, and then go on along the
// tensor, so that a warp's load fills whole sectors.
ThreadCopy plan_transposition(const SharedTile& tile, std::vector<int> order, const Cover& cover,
                              int64_t lanes, const Target& target) {
  const int along = order[0];
  const SharedTile staged = with_margins(tile, along, cover.before, cover.elements);
  const size_t rank = staged.coordinates.size();
  Point vector(rank, 1);
  vector[0] = lanes;
  Point piece = vector;
  piece[along] = cover.width;
  const int64_t together = power_of_two_in(staged.coordinates[0].extent / lanes, cover.width);
  ThreadCopy copy{.transposes_vectors = true};
  const auto counter = [&](int c, int64_t count) {
    if (count == 1) return Expr(0);
    return copy.pieces
        .emplace_back(index_variable(staged.coordinates[c].variable->name, {0, count - 1}), 0, count)
        .variable;
  };
  Position position{std::vector<Expr>(rank), std::vector<Expr>(rank)};
  for (auto c = order.rbegin(); c != order.rend(); ++c) {
    const int64_t step = piece[*c] * (*c == 0 ? together : 1);
    position.variables[*c] = staged.coordinates[*c].variable;
    position.base[*c] = counter(*c, staged.coordinates[*c].extent / step) * step;
  }
  position.base[0] = position.base[0] + counter(0, together) * lanes;
  const std::vector<Group> groups = vectors_of(piece, vector, along);
  copy.from = plan_access(staged.global, position, groups, target);
  copy.to = plan_access(staged.shared, position, groups, target);
  copy.from.rounds_to_tf32 = staged.rounds_to_tf32;
  copy.batch = batch_of(copy, kRegistersInFlight, target);
  return copy;
}

// Makes one coordinate of the second and the third, if the buffer has no gap between them. A thread's
// addresses in it then differ by constants from turn to turn.
bool join_rows(SharedTile& staged) {
  std::vector<Axis>& axes = staged.shared.axes;
  const TileCoordinate inner = staged.coordinates[1];
  const TileCoordinate outer = staged.coordinates[2];
  if (axes[2].stride != axes[1].stride * inner.extent) return false;
  const int64_t rows = inner.extent * outer.extent;
  const Expr row = index_variable("row", {0, rows - 1});
  staged.global = substitute(std::move(staged.global),
                             {{inner.variable, row % inner.extent}, {outer.variable, row / inner.extent}});
  axes[1] = {row, rows, axes[1].stride, Bound::Ignored};
  axes.erase(axes.begin() + 2);
  staged.coordinates[1] = {row, rows};
  staged.coordinates.erase(staged.coordinates.begin() + 2);
  return true;
}

}  // namespace

int64_t ThreadCopy::count() const {
  int64_t total = 1;
  for (const Counter& piece : pieces) total *= evaluate(piece.end);
  return total;
}

int batch_of(const ThreadCopy& copy, int registers, const Target& target) {
  if (copy.asynchronous) return kAsynchronousBatch;
  int piece = 0;
  for (const Transfer& transfer : copy.from.transfers)
    piece += registers_for(copy.from.storage.type, transfer.lanes, target);
  return std::max(1, registers / std::max(piece, 1));
}

ThreadCopy plan_thread_copy(const SharedTile& staged, Way way, const Target& target) {
  const int rank = static_cast<int>(staged.coordinates.size());
  const int element = bytes(staged.global.storage.type);
  const int widest = target.vector_bytes / std::max(element, bytes(staged.shared.storage.type));
  const auto dividing = [&](int c, int64_t limit) {
    const int64_t extent = staged.coordinates[c].extent;
    // Where vectors need no alignment, the last piece may overlap the one before it.
    return target.unaligned_vectors ? std::min(extent, limit) : power_of_two_in(extent, limit);
  };
  std::vector<int> order = tensor_order(staged);
  const int along = order[0];
  if (along != 0 && staged.transposing == Transposing::VectorsToVectors) {
    if (const Cover cover = cover_along(staged, along, widest); cover.width > 1) {
      return plan_transposition(staged, order, cover,
                                dividing(0, std::min<int64_t>(widest, staged.layout.modes[0].size)), target);
    }
  }
  const Expr& along_variable = staged.coordinates[along].variable;
  int64_t width = stride_along(staged.global, along_variable) == 1 ? dividing(along, widest) : 1;
  if (!target.unaligned_vectors)
    width = vector_width(staged.global, along_variable, static_cast<int>(width), Masks::One);

  ThreadCopy copy{.asynchronous = way == Way::Load && target.async_copies && along == 0 &&
                                  !staged.global.is_computed() &&
                                  staged.global.storage.argument != Storage::kShared &&
                                  suits_async_copy(width * element, staged.rounds_to_tf32) &&
                                  staged.global.storage.type == staged.shared.storage.type};
  Point piece(rank, 1);
  piece[0] = copy.asynchronous || (way == Way::Store && along == 0)
                 ? width
                 : dividing(0, std::min<int64_t>(widest, staged.layout.modes[0].size));
  const bool by_words = staged.transposing == Transposing::VectorsToWords && along != 0 && width > 2;
  if (by_words) piece[0] = dividing(0, std::max(1, kWord / bytes(staged.shared.storage.type)));
  // Threads that transpose longer runs would all write to the same banks.
  Point vector = piece;
  if (along != 0) piece[along] = !target.is_cpu() && !by_words ? std::min<int64_t>(width, 2) : width;
  if (target.unaligned_vectors && rank > 1 &&
      piece[0] * bytes(staged.shared.storage.type) <= kShortRowBytes &&
      stride_along(staged.shared, staged.coordinates[1].variable) == piece[0] &&
      (along != 0 || width % piece[0] == 0) &&
      (width > piece[0] ||
       std::abs(stride_along(staged.global, staged.coordinates[1].variable)) <= piece[0])) {
    // The buffer's rows are so short that a vector takes many.
    piece[1] = vector[1] = dividing(1, widest / piece[0]);
    if (along == 0) piece[0] = width;
  }

  if (way == Way::Store && !target.is_cpu() && pixels_continue_rows(staged, order))
    std::swap(order[0], order[1]);
  // Neighbouring threads then fill a row of the buffer, which lies in different banks.
  if (by_words) std::ranges::stable_partition(order, [](int c) { return c == 0; });
  Position position{std::vector<Expr>(rank), std::vector<Expr>(rank)};
  for (auto c = order.rbegin(); c != order.rend(); ++c) {
    const TileCoordinate& coordinate = staged.coordinates[*c];
    const int64_t count = ceil_div(coordinate.extent, piece[*c]);
    const Expr variable = index_variable(coordinate.variable->name, {0, count - 1});
    position.variables[*c] = coordinate.variable;
    position.base[*c] = count > 1 ? min(variable * piece[*c], coordinate.extent - piece[*c]) : 0;
    if (count > 1) copy.pieces.push_back({variable, 0, count});
  }
  const std::vector<Group> groups = vectors_of(piece, vector, along);
  copy.from = plan_access(way == Way::Load ? staged.global : staged.shared, position, groups, target);
  copy.to = plan_access(way == Way::Load ? staged.shared : staged.global, position, groups, target);
  copy.from.rounds_to_tf32 = staged.rounds_to_tf32;
  copy.asynchronous = copy.asynchronous && copy.from.transfers.size() == 1 && copy.to.transfers.size() == 1 &&
                      copy.from.transfers[0].lanes == width;
  if (!target.is_cpu()) copy.batch = batch_of(copy, kRegistersInFlight, target);
  return copy;
}

ThreadCopy plan_transform(SharedTile staged, const Target& target) {
  staged.global = with_segments_stored(std::move(staged.global));
  while (staged.coordinates.size() > 2 && join_rows(staged)) {
  }
  // What TMA has filled with zeros is not written, and so stays zero.
  const std::vector<Axis> bounds = std::exchange(staged.global.axes, staged.shared.axes);
  for (const Axis& axis : bounds) {
    if (axis.is_checked()) staged.shared.axes.push_back({axis.index, axis.extent, 0});
  }
  staged.global.storage = staged.shared.storage;
  ThreadCopy copy = plan_thread_copy(staged, Way::Load, target);
  copy.batch = std::min(copy.batch, kTransformBatch);
  return copy;
}

}  // namespace convjit
