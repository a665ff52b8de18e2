// The multiply: its instruction, the operand layouts that it needs, and its reads.
#pragma once

#include <array>
#include <optional>

#include "plan/buffer/shared_tile.h"
#include "plan/plan.h"
#include "target/matrix.h"

namespace convjit {

// How the loops inside an instruction map onto dimensions.
struct MultiplyShape {
  std::optional<MatrixRecord> matrix;
  std::array<Layout, kMatrixRank> digits;  // by MatrixDim
  std::optional<Dot> dot;
  std::array<Scalar, 2> factor_types{};  // of vectors
  Operand left = Operand::A;             // the operand that has the rows
};

Result<MultiplyShape> choose_multiply(const Gemm& gemm, const Nest& nest, const Target& target);

// The layout in which the multiply can read a buffer of `view`.
PatchFormat format_for(const Plan& plan, const MultiplyShape& shape, Operand operand, const View& view,
                       std::span<const PatchCoordinate> coordinates);

// Where the multiply finds an operand.
struct OperandSource {
  View view;
  Position position;
  std::optional<Patch> patch;

  bool is_rounded() const { return patch && patch->rounds_to_tf32; }
};

// `sources` are A's and B's, as far as the Gemm has them.
Result<Multiply> plan_multiply(const Plan& plan, const MultiplyShape& shape,
                               std::span<const OperandSource> sources);

// Whether the planned multiply takes a zero in place of a tap that one of its phases does not have.
bool meets_missing_taps(const Plan& plan, const OperandSource& b);

// The 8-row matrices of a fragment, for each of its copies at `corners`. It adds the warp's place to
// `position`.
Matrices matrices_of(const Plan& plan, const MultiplyShape& shape, const Fragment& fragment,
                     std::span<const Point> corners, Position& position);

}  // namespace convjit
