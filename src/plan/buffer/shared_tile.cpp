#include "plan/buffer/shared_tile.h"

#include <numeric>

#include "outline/planar_rows.h"
#include "support/arithmetic.h"
#include "support/text.h"
#include "target/transfers.h"
#include "tiling/traits.h"

namespace convjit {
namespace {

// The one coordinate that serves all tiled dimensions of `axis`, if there is one and it saves room.
std::optional<TileCoordinate> shared_coordinate(const View& view, const Axis& axis, std::span<const Dim> dims,
                                                const Point& tile, Overlaps overlaps,
                                                std::span<const int> runs) {
  TileCoordinate shared{.factors = Point(dims.size(), 0), .carrier = -1};
  int64_t common = 0;
  int64_t apart = 1;
  int members = 0;
  for (size_t d = 0; d < dims.size(); d++) {
    if (tile[d] == 1 || !uses(axis.index, dims[d].index)) continue;
    const std::optional<int64_t> factor = coefficient(axis.unmapped(), dims[d].index);
    const auto uses_dim = [&](const Axis& other) { return uses(other.index, dims[d].index); };
    if (!factor || std::count_if(view.axes.begin(), view.axes.end(), uses_dim) > 1) return std::nullopt;
    shared.factors[d] = *factor;
    common = std::gcd(common, *factor);
    apart *= tile[d];
    members++;
  }
  if (members < 2) return std::nullopt;
  for (size_t d = 0; d < dims.size(); d++) {
    const int64_t factor = shared.factors[d] /= common;
    if (std::abs(factor) == 1 && (shared.carrier < 0 || tile[d] > tile[shared.carrier]))
      shared.carrier = static_cast<int>(d);
    shared.extent += std::abs(factor) * (tile[d] - 1);
    if (factor < 0) shared.shift -= factor * (tile[d] - 1);
  }
  int64_t run_steps = 0;
  for (const int dim : runs) run_steps += std::abs(shared.factors[dim]);
  if (run_steps > 1 || shared.carrier < 0 || shared.extent > apart ||
      (shared.extent < apart && overlaps == Overlaps::Apart))
    return std::nullopt;
  return shared;
}

View view_over(const View& view, std::span<const Dim> dims, std::span<const TileCoordinate> coordinates,
               const std::vector<Expr>& origin) {
  View result = substitute(view, dims_over(coordinates, dims, origin));
  result.unfused.clear();
  return result;
}

void resize(TileCoordinate& c, View& global, int64_t before, int64_t extent) {
  if (extent == c.extent) return;
  global.for_each([&](View& view) {
    for (Axis& axis : view.axes) {
      if (axis.bound == Bound::Inside && uses(axis.index, c.variable)) axis.bound = Bound::Checked;
    }
  });
  const Expr wider = index_variable(c.variable->name, {0, extent - 1});
  global = substitute(std::move(global), {{c.variable, wider - before}});
  c = {wider, extent, c.factors, c.shift + before, c.carrier};
}

// Lengthens a coordinate that is too long for one box of TMA, so that it cuts into equal, aligned
// ones.
void fit_boxes(TileCoordinate& c, View& global) {
  const int64_t boxes = ceil_div(c.extent, tma_limits::kMaxBox);
  if (boxes > 1 && c.extent % 8 != 0) resize(c, global, 0, boxes * round_up(ceil_div(c.extent, boxes), 8));
}

// Widens a coordinate along which the tensor is contiguous, so that it starts and ends on whole vectors.
void widen(TileCoordinate& c, View& global) {
  const int64_t vector = kChunkBytes / bytes(global.storage.type);
  for (Axis& axis : global.axes) {
    if (axis.stride != 1 || coefficient(axis.index, c.variable) != 1 || axis.bound == Bound::Ignored)
      continue;
    const Expr start = axis.index - c.variable;
    const int64_t granule = power_of_two_in((start - constant_term(start))->multiple, vector);
    const int64_t before = floor_mod(constant_term(start), granule);
    resize(c, global, before, round_up(c.extent + before, granule));
    return;
  }
}

// Whether TMA could take this coordinate in the same box as those before it.
bool joins_box(const View& global, std::span<const TileCoordinate> coordinates, size_t at) {
  int users = 0;
  for (const Axis& axis : global.axes) {
    if (axis.stride == 0 || !uses(axis.index, coordinates[at].variable)) continue;
    const int64_t factor = coefficient(axis.index, coordinates[at].variable).value_or(0);
    if (factor < 1 || factor > tma_limits::kMaxStep) return false;
    for (size_t i = 0; i < at; i++) {
      if (uses(axis.index, coordinates[i].variable)) return false;
    }
    users++;
  }
  return users == 1;
}

Layout lay_out(const SharedTile& staged, const TileFormat& format) {
  const int element = bytes(format.type);
  const int64_t alignment =
      std::max(format.box_alignment, format.swizzled ? swizzle_period(format.row_bytes) : 0) / element;
  const auto aligned = [&](int64_t stride) { return round_up(stride, std::max<int64_t>(alignment, 1)); };
  const int64_t extent = staged.coordinates[0].extent;
  const int64_t row = format.row_bytes != 0 ? format.row_bytes / element
                      : format.odd_bytes != 0
                          ? odd_multiple(extent * element, format.odd_bytes) / element
                          : round_up(extent, kChunkBytes / element) + format.pad_bytes / element;
  Layout layout{{{.dim = 0, .size = row, .stride = 1}}};
  int64_t stride = row;
  for (size_t i = 1; i < staged.coordinates.size(); i++) {
    if (i > 1 && !(joins_box(staged.global, staged.coordinates, i) &&
                   joins_box(staged.global, staged.coordinates, i - 1)))
      stride = aligned(stride);
    layout.modes.push_back(
        {.dim = static_cast<int>(i), .size = staged.coordinates[i].extent, .stride = stride});
    stride *= staged.coordinates[i].extent;
  }
  if (extent > row)
    layout.modes.push_back({.dim = 0,
                            .size = ceil_div(extent, row),
                            .step = row,
                            .stride = aligned(stride) + format.pad_bytes / element});
  return layout;
}

}  // namespace

std::vector<TileCoordinate> tile_coordinates(const View& view, std::span<const Dim> dims, Operand operand,
                                             const Point& tile, Overlaps overlaps,
                                             std::span<const int> runs) {
  std::vector<TileCoordinate> coordinates;
  for (const Axis& axis : view.axes) {
    if (std::optional<TileCoordinate> shared = shared_coordinate(view, axis, dims, tile, overlaps, runs))
      coordinates.push_back(std::move(*shared));
  }
  for (int d = 0; d < static_cast<int>(dims.size()); d++) {
    const bool last_chance = coordinates.empty() && d + 1 == static_cast<int>(dims.size());
    if (!last_chance && (tile[d] == 1 || !spans(operand, dims[d].role) || coordinate_of(coordinates, d)))
      continue;
    TileCoordinate own{
        .extent = spans(operand, dims[d].role) ? tile[d] : 1, .factors = Point(dims.size(), 0), .carrier = d};
    own.factors[d] = own.extent > 1 ? 1 : 0;
    coordinates.push_back(std::move(own));
  }
  for (TileCoordinate& c : coordinates) c.variable = index_variable(dims[c.carrier].name, {0, c.extent - 1});
  return coordinates;
}

std::optional<int> coordinate_of(std::span<const TileCoordinate> coordinates, int dim) {
  for (size_t i = 0; i < coordinates.size(); i++) {
    if (coordinates[i].factors[dim] != 0) return static_cast<int>(i);
  }
  return std::nullopt;
}

ExprMap<Expr> dims_over(std::span<const TileCoordinate> coordinates, std::span<const Dim> dims,
                        const std::vector<Expr>& origin) {
  ExprMap<Expr> values;
  for (size_t d = 0; d < dims.size(); d++) values[dims[d].index] = origin[d];
  for (const TileCoordinate& c : coordinates) {
    values[dims[c.carrier].index] = origin[c.carrier] + (c.variable - c.shift) * c.factors[c.carrier];
  }
  return values;
}

Point SharedTile::place_of(const Point& point) const {
  Point at;
  for (const TileCoordinate& c : coordinates)
    at.push_back(std::inner_product(point.begin(), point.end(), c.factors.begin(), c.shift));
  return at;
}

int64_t SharedTile::offset_bytes(const Point& point) const {
  return layout.offset(place_of(point)) * convjit::bytes(shared.storage.type);
}

SharedTile make_shared_tile(const View& view, std::span<const Dim> dims,
                            std::vector<TileCoordinate> coordinates, const std::vector<Expr>& origin,
                            const TileFormat& format, const Expr& slot) {
  SharedTile staged{.global = view_over(view, dims, coordinates, origin)};
  staged.transposing = format.transposing;
  std::vector<std::pair<int64_t, int>> ranks;
  for (int i = 0; i < static_cast<int>(coordinates.size()); i++) {
    const auto asked = std::find_if(format.order.begin(), format.order.end(),
                                    [&](int dim) { return coordinates[i].factors[dim] != 0; });
    ranks.emplace_back(asked != format.order.end()
                           ? asked - format.order.end()
                           : std::abs(stride_along(staged.global, coordinates[i].variable)),
                       i);
  }
  std::sort(ranks.begin(), ranks.end());
  for (const auto& [rank, i] : ranks) staged.coordinates.push_back(std::move(coordinates[i]));
  for (TileCoordinate& c : staged.coordinates) {
    if (format.may_widen && format.row_bytes == 0) widen(c, staged.global);
  }

  if (format.may_widen && format.box_alignment > 1 && staged.coordinates.size() > 1)
    fit_boxes(staged.coordinates[1], staged.global);

  staged.layout = lay_out(staged, format);
  staged.bytes = staged.layout.span() * bytes(format.type);
  staged.shared.storage = {.name = view.storage.name + "_tile",
                           .type = format.type,
                           .start = slot,
                           .span = staged.bytes,
                           .swizzle_bytes = format.swizzled ? format.row_bytes : 0};
  const bool cut = staged.layout.modes.back().step > 1;
  for (const Mode& mode : staged.layout.modes) {
    const Expr digit = staged.coordinates[mode.dim].variable / mode.step;
    staged.shared.axes.push_back({cut && mode.dim == 0 && mode.step == 1 ? digit % mode.size : digit,
                                  mode.size, mode.stride, Bound::Ignored});
  }
  ExprMap<Expr> values;
  for (const TileCoordinate& c : staged.coordinates) {
    Expr value = c.shift;
    for (size_t d = 0; d < dims.size(); d++) value = value + dims[d].index * c.factors[d];
    values[c.variable] = value;
  }
  staged.tile = substitute(staged.shared, values);
  return staged;
}

SharedTile with_margins(SharedTile staged, int coordinate, int64_t before, int64_t extent) {
  TileCoordinate& c = staged.coordinates[coordinate];
  if (extent == c.extent) return staged;
  const Expr kept = c.variable;
  const int64_t room = c.extent;
  resize(c, staged.global, before, extent);
  staged.shared = substitute(std::move(staged.shared), {{kept, c.variable - before}});
  staged.shared.axes.push_back({c.variable - before, room, 0});
  return staged;
}

Expr slot_variable(const View& view, const Target& target) {
  return index_variable(view.storage.name + "_slot", {0, target.shared_bytes}, tma_limits::kSharedAlignment);
}

int64_t slot_bytes(const SharedTile& staged) {
  return round_up(staged.bytes, tma_limits::box_alignment(staged.shared.storage.swizzle_bytes));
}

std::string to_string(const SharedTile& staged) {
  std::vector<std::string> names;
  for (const TileCoordinate& c : staged.coordinates) names.push_back(c.variable->name);
  const int swizzle_bytes = staged.shared.storage.swizzle_bytes;
  return format("{} [{}]{}", name(staged.shared.storage.type), to_string(staged.layout, names),
                swizzle_bytes != 0 ? format(", swizzled by {}", swizzle_bytes) : "");
}

}  // namespace convjit
