// What the host computes from sizes, as plain data: a straight run of integer operations on numbered cells.
//
// The grid ceil_div(width, 8), of code that requires evaluate(width < 100):
//
//   cell    0       1     2         3    4         5    6
//           width   100   #0 < #1   7    #0 + #3   8    #4 / #5        guards: #2
//
// It runs in well under a microsecond, and can be stored in a file.
#pragma once

#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "expr/sizes.h"

namespace convjit {

using Cell = uint32_t;
using Cells = std::span<const int64_t>;

struct Tape {
  struct Input {
    std::string name;  // of a size variable
    Cell cell = 0;
  };
  struct Step {
    Op op = Op::Add;
    Cell to = 0, a = 0, b = 0;
  };

  std::vector<int64_t> cells;  // at the sizes that it was written with
  std::vector<Input> inputs;
  std::vector<Step> steps;
  std::vector<Cell> guards;  // The requirements hold if none of these is 0.

  // `values` is a copy of `cells` with other inputs. Computes the rest, and says whether the requirements
  // hold.
  bool run(std::span<int64_t> values) const;
};

// Variables of one name are one input. Those that the requirements do not know keep their present values.
class TapeWriter {
 public:
  explicit TapeWriter(const Requirements& requirements);

  Cell write(const Expr& e);
  Tape finish() && { return std::move(tape_); }

 private:
  Cell add_cell(int64_t value, bool varies);
  Cell constant(int64_t value);
  Cell apply(Op op, Cell a, Cell b);
  Cell compute(const Expr& e);
  void require(Cell condition);
  void define(const Expr& variable, Cell cell);

  Tape tape_;
  std::vector<bool> varies_;  // by cell
  std::map<int64_t, Cell> constants_;
  std::map<std::tuple<Op, Cell, Cell>, Cell> applied_;
  ExprMap<Cell> written_;
};

}  // namespace convjit
