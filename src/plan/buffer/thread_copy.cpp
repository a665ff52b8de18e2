// Cuts a patch into the pieces that threads copy, each as wide as both of its sides allow.
#include <algorithm>

#include "plan/buffer/copy.h"
#include "plan/defaults.h"
#include "support/arithmetic.h"
#include "target/transfers.h"
#include "tiling/traits.h"

namespace convjit {
namespace {

constexpr int kShortRowBytes = 8;
// Asynchronous copies need no registers, only addresses.
constexpr int kAsynchronousBatch = 16;

// The coordinates from the one that moves least in the tensor to the one that moves most.
std::vector<int> tensor_order(const Patch& patch) {
  std::vector<std::pair<int64_t, int>> strides;
  for (int i = 0; i < static_cast<int>(patch.coordinates.size()); i++) {
    const int64_t stride = std::abs(stride_along(patch.global, patch.coordinates[i].variable));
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
bool pixels_continue_rows(const Patch& patch, const std::vector<int>& order) {
  if (order.size() < 2) return false;
  const PatchCoordinate& first = patch.coordinates[order[0]];
  const int64_t run = stride_along(patch.global, patch.coordinates[order[1]].variable);
  return run > 1 && run < first.extent && run * bytes(patch.global.storage.type) < kSectorBytes &&
         stride_along(patch.global, first.variable, run) != run;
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

// The pieces that one of many threads keeps in flight.
int batch_of(const ThreadCopy& copy, const Target& target, int element_bytes) {
  if (copy.asynchronous) return kAsynchronousBatch;
  int64_t registers = 0;
  for (const Message& message : copy.from.messages)
    registers += ceil_div(int64_t{message.lanes} * element_bytes, target.register_bytes);
  return static_cast<int>(std::max<int64_t>(1, kRegistersInFlight / std::max<int64_t>(registers, 1)));
}

}  // namespace

int64_t ThreadCopy::count() const {
  int64_t total = 1;
  for (const Counter& piece : pieces) total *= evaluate(piece.end);
  return total;
}

ThreadCopy plan_thread_copy(const Patch& patch, Way way, const Target& target) {
  const int rank = static_cast<int>(patch.coordinates.size());
  const int element = bytes(patch.global.storage.type);
  const int widest = target.vector_bytes / std::max(element, bytes(patch.shared.storage.type));
  const auto dividing = [&](int c, int64_t limit) {
    const int64_t extent = patch.coordinates[c].extent;
    // Where vectors need no alignment, the last piece may overlap the one before it.
    return target.lane_masks ? std::min(extent, limit) : power_of_two_in(extent, limit);
  };
  std::vector<int> order = tensor_order(patch);
  const int along = order[0];
  const Expr& along_variable = patch.coordinates[along].variable;
  int64_t width = stride_along(patch.global, along_variable) == 1 ? dividing(along, widest) : 1;
  if (!target.lane_masks) width = vector_width(patch.global, along_variable, static_cast<int>(width), true);

  ThreadCopy copy{.asynchronous = way == Way::Load && target.async_copies && along == 0 &&
                                  width * element >= 4 && !patch.rounds_to_tf32 &&
                                  patch.global.storage.type == patch.shared.storage.type};
  Point piece(rank, 1);
  piece[0] = copy.asynchronous || (way == Way::Store && along == 0)
                 ? width
                 : dividing(0, std::min<int64_t>(widest, patch.layout.modes[0].size));
  // Threads that transpose longer runs would all write to the same banks.
  Point vector = piece;
  if (along != 0) piece[along] = target.lanes > 1 ? std::min<int64_t>(width, 2) : width;
  if (target.lane_masks && rank > 1 && piece[0] * bytes(patch.shared.storage.type) <= kShortRowBytes &&
      stride_along(patch.shared, patch.coordinates[1].variable) == piece[0] &&
      (along != 0 || width % piece[0] == 0) &&
      (width > piece[0] || std::abs(stride_along(patch.global, patch.coordinates[1].variable)) <= piece[0])) {
    // The buffer's rows are so short that a vector takes many.
    piece[1] = vector[1] = dividing(1, widest / piece[0]);
    if (along == 0) piece[0] = width;
  }

  if (way == Way::Store && target.lanes > 1 && pixels_continue_rows(patch, order))
    std::swap(order[0], order[1]);
  Position position{std::vector<Expr>(rank), std::vector<Expr>(rank)};
  for (auto c = order.rbegin(); c != order.rend(); ++c) {
    const PatchCoordinate& coordinate = patch.coordinates[*c];
    const int64_t count = ceil_div(coordinate.extent, piece[*c]);
    const Expr variable = index_variable(coordinate.variable->name, {0, count - 1});
    position.variables[*c] = coordinate.variable;
    position.base[*c] = count > 1 ? min(variable * piece[*c], coordinate.extent - piece[*c]) : 0;
    if (count > 1) copy.pieces.push_back({variable, 0, count});
  }
  const std::vector<Group> groups = vectors_of(piece, vector, along);
  copy.from = plan_access(way == Way::Load ? patch.global : patch.shared, position, groups, target);
  copy.to = plan_access(way == Way::Load ? patch.shared : patch.global, position, groups, target);
  copy.from.rounds_to_tf32 = patch.rounds_to_tf32;
  copy.asynchronous = copy.asynchronous && copy.from.messages.size() == 1 && copy.to.messages.size() == 1 &&
                      copy.from.messages[0].lanes == width;
  if (target.lanes > 1) copy.batch = batch_of(copy, target, element);
  return copy;
}

}  // namespace convjit
