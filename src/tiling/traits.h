// How a view lies in memory, in the few numbers that schemes and the model need.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "layout/layout.h"
#include "tiling/tiling.h"

namespace convjit {

struct ViewTraits {
  // An axis whose index is a sum of dimensions.
  struct Window {
    Point factors;      // by dimension
    int64_t start = 0;  // the index at the origin
    int64_t extent = 0;
  };

  int element_bytes = 1;
  Point strides;                  // elements per unit of each dimension, at the origin
  std::optional<int> unit;        // the dimension along which elements are neighbours
  int64_t unit_run = kUnbounded;  // about how many, if a fused dimension jumps after a few
  int aligned_bytes = 1;          // of the widest provably aligned piece along it
  int vector_bytes = 1;           // the same, if one mask must also serve the whole piece
  int row_bytes = 1;              // the alignment of the tensor's own rows, wherever a tile starts in them
  int pitch_bytes = 1;            // the same up to a cache line, at the present sizes
  std::vector<Window> windows;
  int rank = 0;        // axes in memory
  bool affine = true;  // no division in any index
  bool remapped = false;
  bool reads_by_pixel = false;  // Its formula has a tensor that varies from pixel to pixel.
  // For a tensor in segments, by dimension: a tile lies in one segment if its lengths divide these.
  Point segment_grains;
  int operations = 0;  // of its formula, if it has one: see count_operations()
};

ViewTraits view_traits(const View& view, std::span<const Dim> dims, int max_bytes);

// About how many instructions the values take for each element, if all are computed together.
int count_operations(std::span<const Expr> values);

// Whether the elements of a vector must be in or out of bounds together, so that one mask serves it.
enum class Masks : uint8_t { One, Any };

// The most elements, a power of two up to `limit`, that are neighbours and aligned from every multiple of
// that number along `variable`.
int vector_width(const View& view, const Expr& variable, int limit, Masks masks);

// How far `view` moves when `variable` goes from 0 to `steps` and all else is 0. A remapped axis counts as
// if it were not.
int64_t stride_along(const View& view, const Expr& variable, int64_t steps = 1);

// Whether an input of the epilogue has whole bytes of its own for each result.
bool is_residual(const Gemm& gemm, const View& input);

// The points of a tile along the dimensions that the operand spans.
int64_t tile_elements(std::span<const Dim> dims, Operand operand, const Point& tile);

// The elements that a tile reads. Shared overlaps count once, unless that would make a
// dimension in `runs` skip elements, or join two of them.
int64_t footprint(const ViewTraits& traits, std::span<const Dim> dims, Operand operand, const Point& tile,
                  Overlaps overlaps, std::span<const int> runs = {});

}  // namespace convjit
