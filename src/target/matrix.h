// The matrix instructions as data: their shapes, their types, and who holds which element.
#pragma once

#include <optional>

#include "layout/layout.h"
#include "support/error.h"
#include "target/target.h"

namespace convjit {

// The coordinates of a fragment's points.
enum MatrixDim : uint8_t { kRow, kColumn, kDepth, kMatrixRank };

struct MatrixRecord {
  int threads = 0;  // that issue it together
  int rows = 0;
  int columns = 0;
  int depth = 0;
  Fragment sum;
  // Operands that it takes in registers. Without them it reads shared memory itself, asynchronously.
  std::optional<Fragment> left;
  std::optional<Fragment> right;
};

constexpr int kGroupRows = 64;
constexpr int kWarpRows = 16;
constexpr int kSystolicRows = 8;
constexpr int kMatrixDepthBytes = 32;
constexpr int kRatedDepth = kMatrixDepthBytes / 2;  // in the 16-bit elements that Target's rate counts
constexpr int kWarpColumns = 8;
constexpr int kMostGroupColumns = 256;
// A field of a wgmma descriptor counts such units, in 14 bits.
constexpr int kDescriptorUnit = 16;
// The assembler fits each wgmma, and this many registers beside its sum, into those that a thread starts
// with, whatever it gains later.
constexpr int kRegistersBesideSum = 26;

constexpr bool is_descriptor_field(int64_t bytes) {
  return bytes >= 0 && bytes % kDescriptorUnit == 0 && bytes < kDescriptorUnit << 14;
}

constexpr bool is_group_columns(int columns, bool integers) {
  return columns >= 8 && columns <= kMostGroupColumns && columns % (integers && columns > 32 ? 16 : 8) == 0;
}

// The length of the rows that a run of `bytes` is best cut into in shared memory: one row if it fits, else
// long ones that leave little unused.
int swizzled_row_bytes(int64_t bytes);

// Whether the instructions of `rows` rows multiply these types. F32 stands for tf32.
bool multiplies(const Target& target, int rows, Scalar left, Scalar right);

// Whether they can take an operand that lies in shared memory with m or n innermost. A warp gathers 32-bit
// elements one by one.
constexpr bool reads_across_k(int64_t rows, int element_bytes) {
  return element_bytes == 2 || (element_bytes == 4 && rows == kWarpRows);
}

Result<MatrixRecord> find_matrix_instruction(const Target& target, int rows, int columns, Scalar left,
                                             Scalar right);

}  // namespace convjit
