// One algebra for tensors in memory, tiles in shared memory and fragments in registers.
//
// A Layout pairs the digits of a linear number (an offset, a lane, a register) with the digits of a
// point's coordinates. The tag aBc4b on sizes (2, 8, 3) has four modes:
//
//   dim  size  step  stride
//    b    4     1      1       the digit b % 4        counts single elements
//    c    3     1      4       the digit c            counts 4 elements
//    b    2     4     12       the digit b / 4        counts 12 elements
//    a    2     1     24
//
// Read from left to right it gives offset(point); read from right to left, point(linear). Sizes need
// not be powers of two.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "expr/expr.h"

namespace convjit {

using Point = std::vector<int64_t>;

struct Mode {
  static constexpr int kNoDim = -1;  // a digit of the linear number that moves no coordinate
  int dim = 0;
  int64_t size = 1;
  int64_t step = 1;    // what one unit of the digit adds to coordinate `dim`
  int64_t stride = 0;  // what it adds to the linear number
  bool operator==(const Mode&) const = default;
};

struct Layout {
  std::vector<Mode> modes;  // innermost first; the modes of one dim have rising steps
  bool operator==(const Layout&) const = default;

  // Adds an outermost digit that continues both the linear number and the coordinate.
  Layout& append(int dim, int64_t size);
  // Adds an outermost digit that continues the linear number and moves the coordinate by `step`.
  Layout& append(int dim, int64_t size, int64_t step);

  int64_t size() const;         // the product of all sizes
  int64_t size(int dim) const;  // the product of the sizes along `dim`: its padded extent
  int64_t span() const;         // the largest offset plus one, or 0 if empty
  int64_t offset(std::span<const int64_t> point) const;
  Expr offset(std::span<const Expr> point) const;
  // The inverse of offset(), for layouts built with append().
  Point point(int64_t linear, int rank) const;
  std::vector<Expr> point(const Expr& linear, int rank) const;
};

// Plain strides, one per dimension.
Layout strided_layout(std::span<const int64_t> sizes, std::span<const int64_t> strides);

// `inner` yields coordinates that are linear numbers of `outer[dim]`; the result yields outer's points
// directly. Nothing if digits straddle one another, so that the result would not be a Layout.
std::optional<Layout> compose(const Layout& inner, std::span<const Layout> outer);

// Who holds what: thread t's value v is the point threads.point(t) + values.point(v).
struct Fragment {
  Layout threads;
  Layout values;
};

// Spreads the rows of a shared-memory tile over the banks. With rows of 32, 64 or 128 bytes, address
// bits 7 and up are XORed into bits 4 and up; 0 means no swizzle.
Expr swizzle(const Expr& address, int row_bytes);

// "b4 c3 b2 a2", or with `names` for the letters.
std::string to_string(const Layout& layout, std::span<const std::string> names = {});

}  // namespace convjit
