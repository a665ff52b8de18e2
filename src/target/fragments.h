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

MatrixFragments fragments_of(const MatrixInstruction& matrix, int columns, Scalar type);

}  // namespace convjit
