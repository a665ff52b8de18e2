// The messages with which one thread reads or writes given points of a view.
//
// The planner lays the points out by address, and covers each run of neighbours with the widest message
// that is provably aligned and that one mask can serve. Points with the same address and mask share a
// message, which is all that a sliding window is: x[w + kw] for 4 pixels and 3 taps is 6 elements.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "gemm/gemm.h"
#include "layout/layout.h"
#include "target/instruction.h"
#include "target/target.h"

namespace convjit {

struct Message {
  Expr offset;  // bytes from the start of the storage
  int lanes = 1;
  Expr predicate = boolean(true);
  Expr first;  // the active lanes, where defined
  Expr end;
  int matrices = 0;  // if not 0, a warp moves this many 8-row matrices, and `offset` is one row's
  bool transposed = false;
  Expr nibble;         // of a single 4-bit element: which half of its byte it is
  int word_bytes = 0;  // if not 0, a warp moves a block of such words, which starts at `offset`
  std::optional<instruction::Rectangle> rectangle;  // or a rectangle, whose row 0 starts there
  std::vector<Expr> surface;                        // its pitch, height and first row
};

struct Place {
  static constexpr int kNowhere = -1;  // provably out of bounds
  int message = kNowhere;
  int lane = 0;
  auto operator<=>(const Place&) const = default;
};

using Group = std::vector<Point>;  // the points of one vector, lane by lane

struct Access {
  Storage storage;
  std::vector<Message> messages;
  std::vector<std::vector<Place>> groups;
  bool rounds_to_tf32 = false;               // what it reads
  std::shared_ptr<const Access> zero_point;  // if set, its groups are subtracted from these
};

// A view's variables, and where a thread's points are counted from.
struct Position {
  std::vector<Expr> variables;
  std::vector<Expr> base;
};

Access plan_access(const View& view, const Position& position, std::span<const Group> groups,
                   const Target& target);

// A warp's matrices of 8 rows by 16 bytes, in the order of the registers that hold them.
struct Matrices {
  Layout outer;  // the point of each row, within a matrix
  Layout inner;  // the point of each element of a row
  std::vector<Point> corners;
  Expr lane;
};

// Moves matrices between registers and shared memory, if rows or columns are contiguous there. Each
// `per_group` matrices make one group.
std::optional<Access> plan_matrix_access(const View& view, const Position& position, const Matrices& matrices,
                                         int per_group, const Target& target);

Point operator+(Point a, const Point& b);
std::vector<Expr> operator+(std::vector<Expr> a, const std::vector<Expr>& b);

}  // namespace convjit
