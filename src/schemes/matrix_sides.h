// The ways to spread one side of a product, m or n, over an instruction, registers and warps.
#pragma once

#include <vector>

#include "tiling/shape.h"

namespace convjit {

// All innermost first.
struct Side {
  std::vector<Factor> instruction;
  std::vector<Factor> unroll;
  std::vector<Factor> threads;
};

int64_t product(const std::vector<Factor>& factors);

// What the schemes need to know of a matrix instruction.
struct MatrixStyle {
  int64_t rows = 0;
  int64_t most_columns = 0;
  std::vector<int64_t> row_unrolls;
  std::vector<int64_t> column_unrolls;
  std::vector<int64_t> threads;  // along one side
  int64_t most_members = 0;      // sets of threads that multiply together, in a block
  int64_t most_sums = 0;         // registers
};

// `as_rows` says which side of the instruction it is to be.
std::vector<Side> linear_sides(const Shape& shape, int dim, bool as_rows, const MatrixStyle& style);
// A rectangle of pixels, 8 wide within an instruction.
std::vector<Side> patch_sides(const Shape& shape, int h, int w, bool as_rows, const MatrixStyle& style);
// A few long rows of pixels, for tensors that are contiguous along them.
std::vector<Side> strip_sides(const Shape& shape, int h, int w, bool as_rows, const MatrixStyle& style);
// Channels with the taps beside them, which share their pixels.
std::vector<Side> tap_sides(const Shape& shape, int channel, bool as_rows, const MatrixStyle& style);

}  // namespace convjit
