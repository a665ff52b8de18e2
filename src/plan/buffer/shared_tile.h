// The part of a view that one tile covers, laid out in shared memory.
//
// A patch has coordinates of its own. Usually each is one dimension. Dimensions that share an axis can
// share a coordinate: 8 pixels and 3 taps of x[w + kw] are 10 elements, not 24, and a tap is then only a
// shifted address. That is a halo.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "gemm/gemm.h"
#include "layout/layout.h"
#include "target/target.h"

namespace convjit {

struct PatchCoordinate {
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
std::vector<PatchCoordinate> patch_coordinates(const View& view, std::span<const Dim> dims, Operand operand,
                                               const Point& tile, bool halo, std::span<const int> runs = {});

// The coordinate that `dim` moves, if any.
std::optional<int> coordinate_of(std::span<const PatchCoordinate> coordinates, int dim);

// The value of each dimension at a point of the patch, for the tile whose corner is `origin`.
ExprMap<Expr> dims_over(std::span<const PatchCoordinate> coordinates, std::span<const Dim> dims,
                        const std::vector<Expr>& origin);

struct PatchFormat {
  Scalar type = Scalar::F32;
  std::vector<int> order;  // dimensions whose coordinates come first, innermost first
  int row_bytes = 0;       // the innermost coordinate is cut into rows this long; 0 for no cut
  bool swizzled = false;
  int pad_bytes = 0;      // after each row
  int box_alignment = 1;  // bytes; of the parts that a tile copy would have to write separately
};

struct Patch {
  std::vector<PatchCoordinate> coordinates;  // innermost first
  Layout layout;                             // over them, in elements
  View global;                               // the tensor, over them
  View shared;                               // the buffer, over them
  View tile;                                 // the buffer, over the dimensions counted from the tile's corner
  int64_t bytes = 0;
  bool rounds_to_tf32 = false;  // the copy that fills it does

  int64_t offset_bytes(const Point& point) const;  // of a point of the tile, before the swizzle
};

// `origin` is the tile's corner, and `slot` the buffer's address. A patch that is `read_only` may be widened
// so that its rows start and end on whole vectors.
Patch make_patch(const View& view, std::span<const Dim> dims, std::vector<PatchCoordinate> coordinates,
                 const std::vector<Expr>& origin, const PatchFormat& format, const Expr& slot,
                 bool read_only);

// A variable for the address of the slot in use, in a buffer of `view`.
Expr slot_variable(const View& view, const Target& target);
// The distance between two copies of a patch, which keeps the second aligned for its swizzle.
int64_t slot_bytes(const Patch& patch);

std::string to_string(const Patch& patch);

}  // namespace convjit
