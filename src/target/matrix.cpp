#include "target/matrix.h"

#include <algorithm>
#include <bit>

#include "support/arithmetic.h"

namespace convjit {
namespace {

bool is_fp8(Scalar type) { return type == Scalar::E4M3 || type == Scalar::E5M2; }
bool is_int8(Scalar type) { return type == Scalar::S8 || type == Scalar::U8; }

// Each warp has 16 rows. A lane holds pairs of columns, in two rows 8 apart.
Fragment sum_fragment(int rows, int columns) {
  Fragment sum;
  sum.threads.append(kColumn, 4, 2).append(kRow, 8, 1).append(kRow, rows / kWarpRows, kWarpRows);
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

// A lane has a column of the sums and of the right side, and a part of each row of the left side: of every
// other row, where there are more lanes than a row has elements.
// Each warp of a pair has its own columns, and half the rows of the left side.
MatrixRecord systolic_record(int lanes, int warps, Scalar type) {
  const int depth = kMatrixDepthBytes / bytes(type);
  const int per_lane = std::max(1, depth / lanes);
  const int rows_at_once = std::max(1, lanes / depth);
  Fragment sum;
  Fragment left;
  Fragment right;
  sum.threads.append(kColumn, lanes * warps, 1);
  sum.values.append(kRow, kSystolicRows, 1);
  left.threads.append(kDepth, depth / per_lane, per_lane).append(kRow, rows_at_once, 1);
  if (warps > 1) left.threads.append(kRow, warps, kSystolicRows / warps);
  left.values.append(kDepth, per_lane, 1).append(kRow, kSystolicRows / warps / rows_at_once, rows_at_once);
  right.threads = sum.threads;
  right.values.append(kDepth, depth, 1);
  return {lanes * warps,  kSystolicRows,   lanes * warps,   depth,
          std::move(sum), std::move(left), std::move(right)};
}

}  // namespace

int swizzled_row_bytes(int64_t bytes) {
  if (bytes <= 128) return static_cast<int>(std::bit_ceil<uint64_t>(std::max<int64_t>(bytes, 16)));
  if (bytes % 64 == 0) return bytes % 128 == 0 ? 128 : 64;
  return round_up(bytes, 128) * 3 <= bytes * 4 ? 128 : 64;
}

bool multiplies(const Target& target, int rows, Scalar left, Scalar right) {
  if (rows == kSystolicRows) {
    if (left == Scalar::F32) return right == left && target.systolic_tf32;
    return target.systolic_multiply &&
           (is_int8(left) ? is_int8(right) : right == left && is_float(left) && bits(left) == 16);
  }
  if (rows == kGroupRows ? !target.group_multiply : rows != kWarpRows || !target.warp_multiply) return false;
  if (is_fp8(left) && is_fp8(right)) return rows == kGroupRows;
  if (is_int8(left) && is_int8(right)) return left == right || rows == kWarpRows || target.mixed_signs;
  return left == right && (left == Scalar::F16 || left == Scalar::BF16 || left == Scalar::F32);
}

Result<MatrixRecord> find_matrix_instruction(const Target& target, int rows, int columns, Scalar left,
                                             Scalar right) {
  if (!multiplies(target, rows, left, right)) {
    return reject("{} has no instruction of {} rows for {} by {}", target.name, rows, name(left),
                  name(right));
  }
  if (rows == kSystolicRows) {
    if (columns != target.lanes && !(target.systolic_pairs && columns == 2 * target.lanes)) {
      return reject("the instruction has {} columns{}, not {}", target.lanes,
                    target.systolic_pairs ? " for each of one or two warps" : "", columns);
    }
    return systolic_record(target.lanes, columns / target.lanes, left);
  }
  if (rows == kGroupRows ? !is_group_columns(columns, is_int8(left)) : columns != kWarpColumns) {
    return reject("no instruction of {} rows has {} columns", rows, columns);
  }
  MatrixRecord record{.threads = rows / kWarpRows * target.lanes,
                      .rows = rows,
                      .columns = columns,
                      .depth = kMatrixDepthBytes / bytes(left),
                      .sum = sum_fragment(rows, columns)};
  if (rows == kWarpRows) {
    record.left = operand_fragment(kRow, rows, left);
    record.right = operand_fragment(kColumn, columns, right);
  }
  return record;
}

}  // namespace convjit
