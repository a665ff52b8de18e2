// The transfers with which one thread reads or writes given points of a view.
//
// The planner lays the points out by address, and covers each run of neighbours with the widest transfer
// that is provably aligned and that one mask can serve. Points with the same address and mask share a
// transfer, which is all that a sliding window is: x[w + kw] for 4 pixels and 3 taps is 6 elements.
#pragma once

#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "gemm/gemm.h"
#include "layout/layout.h"
#include "target/instruction.h"
#include "target/target.h"

namespace convjit {

// One thread's vector. Where `first` and `end` are defined, only the lanes between them are active.
struct VectorTransfer {
  Expr first;
  Expr end;
};

// Packed fp4: whole bytes, or one element, which is the half of its byte that `half` names.
struct NibbleTransfer {
  Expr half;
};

// ldmatrix or stmatrix. A warp moves `count` matrices of 8 rows, and a thread's offset is one row's.
struct MatrixTransfer {
  int count = 1;
  bool transposed = false;
};

// Intel's block message. A warp moves consecutive words, of which the first lies at the offset.
struct BlockTransfer {
  int word_bytes = 4;
};

// Intel's 2D block message, whose row 0 starts at the offset.
struct RectangleTransfer {
  instruction::Rectangle shape;
  std::vector<Expr> surface;  // its pitch, height and first row
};

struct Transfer {
  Expr offset;  // bytes from the start of the storage
  int lanes = 1;
  Expr predicate = boolean(true);
  std::variant<VectorTransfer, NibbleTransfer, MatrixTransfer, BlockTransfer, RectangleTransfer> kind;
};

// Where a lane of a group comes from, or goes to.
struct LaneSource {
  static constexpr int kNowhere = -1;  // provably out of bounds
  int transfer = kNowhere;
  int lane = 0;
  auto operator<=>(const LaneSource&) const = default;
};

using Group = std::vector<Point>;  // the points of one vector, lane by lane

struct Access {
  Storage storage;
  std::vector<Transfer> transfers;
  std::vector<std::vector<LaneSource>> groups;
  bool rounds_to_tf32 = false;  // What it reads is rounded.
  // These are the view's formula, and the reads of its inputs, which have the same groups.
  Expr value;
  Expr element;
  std::vector<Access> inputs;
  Expr variable;  // stands for this one, if it is an input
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
