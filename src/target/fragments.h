// Which thread holds which element of a matrix instruction's operands and sums.
#pragma once

#include <array>

#include "layout/layout.h"
#include "target/matrix.h"

namespace convjit {

// The coordinates of a fragment's points.
enum MatrixDim : uint8_t { kRow, kColumn, kDepth, kMatrixRank };

struct MatrixFragments {
  Fragment sum;
  std::array<Fragment, 2> operands;  // the left and the right one, where they live in registers
};

// A lane of NVIDIA's instructions has two rows, which the hardware counts eight apart. If the left operand
// and the sums are both in registers, any other numbering serves as well. Neighbours let one load fetch both
// rows.
enum class LaneRows : uint8_t { EightApart, Neighbours };

MatrixFragments fragments_of(const MatrixInstruction& matrix, int columns, Scalar type,
                             LaneRows rows = LaneRows::EightApart);

}  // namespace convjit
