// The ways to spread one side of a product, m or n, over an instruction, registers and warps.
#pragma once

#include <vector>

#include "schemes/draft.h"

namespace convjit {

// Each list is innermost first.
struct Side {
  std::vector<Factor> instruction;
  std::vector<Factor> unroll;
  std::vector<Factor> threads;
};

int64_t product(const std::vector<Factor>& factors);

// The tiles that are worth trying with a matrix instruction.
struct MatrixStyle {
  MatrixInstruction matrix;
  std::vector<int64_t> row_unrolls;
  std::vector<int64_t> column_unrolls;
  std::vector<int64_t> threads;  // along one side
  int64_t most_members = 0;      // sets of threads that multiply together, in a block
  int64_t most_sums = 0;         // of a thread
};

// Which side of the instruction it is to be.
enum class As : uint8_t { Rows, Columns };

// A run of one dimension.
std::vector<Side> linear_sides(const Shape& shape, int dim, As as, const MatrixStyle& style);
// A rectangle of pixels, 8 wide within an instruction.
std::vector<Side> rectangle_sides(const Shape& shape, int h, int w, As as, const MatrixStyle& style);
// A few long rows of pixels, for tensors that are contiguous along them.
std::vector<Side> strip_sides(const Shape& shape, int h, int w, As as, const MatrixStyle& style);
// Channels with the taps beside them, which share their pixels.
std::vector<Side> tap_sides(const Shape& shape, int channel, As as, const MatrixStyle& style);

// Rows that threads gather, and that may therefore be any rectangle of pixels.
std::vector<Side> gathered_pixel_sides(const Shape& shape, int h, int w, const MatrixStyle& style);
// Rows in registers for a weight gradient. A thread has all taps along a row of pixels, which share a halo.
std::vector<Side> row_tap_sides(const Shape& shape, int channel, const MatrixStyle& style);

}  // namespace convjit
