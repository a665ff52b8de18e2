// The part of a view that one tile covers, laid out in shared memory.
//
// A shared tile has coordinates of its own. Usually each is one dimension. Dimensions that share an axis can
// share a coordinate: 8 pixels and 3 taps of x[w + kw] are 10 elements, not 24, and a tap is then only a
// shifted address. That is a halo.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "layout/layout.h"
#include "target/target.h"
#include "tiling/tiling.h"

namespace convjit {

struct TileCoordinate {
  Expr variable;
  int64_t extent = 1;
  Point factors;  // it is `shift` plus these times the dimensions, counted from the tile's corner
  int64_t shift = 0;
  int carrier = 0;  // the dimension that moves with it, by +1 or -1

  bool is_one_dimension() const { return std::ranges::count(factors, 0) + 1 == std::ssize(factors); }
};

// The coordinates of a tile of `view`. Tests on single dimensions do not stand in the way of a halo; the
// caller sees from `factors` which dimensions can no longer be tested alone. Each dimension in `runs` must
// step by one along a coordinate that it shares with no other of them.
std::vector<TileCoordinate> tile_coordinates(const View& view, std::span<const Dim> dims, Operand operand,
                                             const Point& tile, Overlaps overlaps,
                                             std::span<const int> runs = {});

// The coordinate that `dim` moves, if any.
std::optional<int> coordinate_of(std::span<const TileCoordinate> coordinates, int dim);

// The value of each dimension at a point of the shared tile, for the tile whose corner is `origin`.
ExprMap<Expr> dims_over(std::span<const TileCoordinate> coordinates, std::span<const Dim> dims,
                        const std::vector<Expr>& origin);

// What a thread loads at a time in a copy that transposes, and what it then stores.
enum class Transposing : uint8_t { PairsToVectors, VectorsToWords, VectorsToVectors };

struct TileFormat {
  Scalar type = Scalar::F32;
  std::vector<int> order;  // dimensions whose coordinates come first, innermost first
  int row_bytes = 0;       // the innermost coordinate is cut into rows this long; 0 for no cut
  bool swizzled = false;
  int pad_bytes = 0;       // after each row; if those are cut, between the parts instead
  int odd_bytes = 0;       // If it is not 0, rows that are not cut are padded to an odd multiple of it.
  int box_alignment = 1;   // bytes; of the parts that TMA would have to write separately
  bool may_widen = false;  // It is only read, so its rows may grow to start and end on whole vectors.
  Transposing transposing = Transposing::PairsToVectors;
};

struct SharedTile {
  std::vector<TileCoordinate> coordinates;  // innermost first
  Layout layout;                            // over them, in elements
  View global;                              // the tensor, over them
  View shared;                              // the buffer, over them
  View tile;                                // the buffer, over the dimensions counted from the tile's corner
  int64_t bytes = 0;
  bool rounds_to_tf32 = false;  // The copy that fills it rounds.
  Transposing transposing = Transposing::PairsToVectors;

  Point place_of(const Point& point) const;        // the coordinates of a point of the tile
  int64_t offset_bytes(const Point& point) const;  // of a point of the tile, before the swizzle
};

// `origin` is the tile's corner, and `slot` the buffer's address.
SharedTile make_shared_tile(const View& view, std::span<const Dim> dims,
                            std::vector<TileCoordinate> coordinates, const std::vector<Expr>& origin,
                            const TileFormat& format, const Expr& slot);

// The same tile for a copy that reads `extent` elements along a coordinate, from `before` its start, and
// drops those that the buffer has no place for.
SharedTile with_margins(SharedTile staged, int coordinate, int64_t before, int64_t extent);

// A variable for the address of the slot in use, in a buffer of `view`.
Expr slot_variable(const View& view, const Target& target);
// The distance between two copies of a shared tile, which keeps the second aligned for its swizzle.
int64_t slot_bytes(const SharedTile& staged);

std::string to_string(const SharedTile& staged);

}  // namespace convjit
