#include "target/fragments.h"

#include <algorithm>

namespace convjit {
namespace {

constexpr int kWarpRows = 16;

// A lane holds pairs of columns, in two rows 8 apart.
Fragment sum_fragment(int warps, int columns) {
  Fragment sum;
  sum.threads.append(kColumn, 4, 2).append(kRow, 8, 1).append(kRow, warps, kWarpRows);
  sum.values.append(kColumn, 2, 1).append(kRow, 2, 8).append(kColumn, columns / 8, 8);
  return sum;
}

// Matrices of 8 by 16 bytes, of which a lane holds 4 bytes.
Fragment operand_fragment(MatrixDim outer, int outer_size, Scalar type) {
  const int per_word = 4 / bytes(type);
  Fragment operand;
  operand.threads.append(kDepth, 4, per_word).append(outer, 8, 1);
  operand.values.append(kDepth, per_word, 1)
      .append(outer, outer_size / 8, 8)
      .append(kDepth, 2, int64_t{4} * per_word);
  return operand;
}

void pair_rows(Fragment& fragment) {
  std::ranges::find(fragment.threads.modes, kRow, &Mode::dim)->step = 2;
  std::ranges::find(fragment.values.modes, kRow, &Mode::dim)->step = 1;
}

// A lane has a column of the sums and of the right side, and a part of each row of the left side: of every
// other row, where there are more lanes than a row has elements.
// Each warp of a pair has its own columns, and half the rows of the left side.
MatrixFragments systolic_fragments(const MatrixInstruction& matrix, Scalar type) {
  const int warps = matrix.warps;
  const int lanes = matrix.most_columns / warps;
  const int depth = matrix.depth_bytes / bytes(type);
  const int per_lane = std::max(1, depth / lanes);
  const int rows_at_once = std::max(1, lanes / depth);
  Fragment sum;
  Fragment left;
  Fragment right;
  sum.threads.append(kColumn, lanes * warps, 1);
  sum.values.append(kRow, matrix.rows, 1);
  left.threads.append(kDepth, depth / per_lane, per_lane).append(kRow, rows_at_once, 1);
  if (warps > 1) left.threads.append(kRow, warps, matrix.rows / warps);
  left.values.append(kDepth, per_lane, 1).append(kRow, matrix.rows / warps / rows_at_once, rows_at_once);
  right.threads = sum.threads;
  right.values.append(kDepth, depth, 1);
  return {std::move(sum), {std::move(left), std::move(right)}};
}

}  // namespace

MatrixFragments fragments_of(const MatrixInstruction& matrix, int columns, Scalar type, LaneRows rows) {
  if (matrix.is_systolic()) return systolic_fragments(matrix, type);
  MatrixFragments fragments{sum_fragment(matrix.warps, columns)};
  if (matrix.left == Space::Registers) {
    fragments.operands[0] = operand_fragment(kRow, kWarpRows, type);
    fragments.operands[0].threads.append(kRow, matrix.warps, kWarpRows);
  }
  if (matrix.right == Space::Registers) fragments.operands[1] = operand_fragment(kColumn, columns, type);
  if (rows == LaneRows::Neighbours) {
    pair_rows(fragments.sum);
    pair_rows(fragments.operands[0]);
  }
  return fragments;
}

}  // namespace convjit
