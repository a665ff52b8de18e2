#include "schemes/schemes.h"

#include "tiling/number_types.h"

namespace convjit {
namespace {

// The type, if any, that is worth converting both operands to for the sake of matrix instructions.
std::optional<Scalar> matrix_conversion(const Shape& shape, MathMode math, const Target& target) {
  const Scalar a = shape.gemm.view(Operand::A).storage.type;
  const Scalar b = shape.gemm.view(Operand::B).storage.type;
  if (a == Scalar::F32 || b == Scalar::F32) {
    if (math == MathMode::Strict) return std::nullopt;
    if (math == MathMode::Tf32) return a == b ? std::nullopt : std::optional(Scalar::F32);
    const Scalar narrow = math == MathMode::F16 ? Scalar::F16 : Scalar::BF16;
    // Weights of the other 16-bit type fit tf32 alone.
    return bits(b) == 16 && b != narrow ? Scalar::F32 : narrow;
  }
  if (!is_float(a) || bits(a) > 8) return std::nullopt;
  // Instructions take 8-bit operands only with k innermost, which pixels seldom are.
  const bool direct = suitable_matrix(shape.gemm, target) != nullptr && !shape.is_weight_gradient();
  return direct ? std::nullopt : std::optional(Scalar::F16);
}

// Returns the instruction that it proposed tilings for, or null.
const MatrixInstruction* propose_with_matrices(const Proposals& proposals) {
  const MatrixInstruction* matrix = suitable_matrix(proposals.plain->gemm, proposals.target);
  if (matrix != nullptr) (matrix->is_systolic() ? propose_systolic : propose_matrix)(proposals, *matrix);
  return matrix;
}

}  // namespace

void propose(const Proposals& proposals) {
  const Target& target = proposals.target;
  propose_winograd(proposals);
  if (proposals.problem.weights.winograd != 0) return;
  if (target.is_cpu()) return propose_vector_tiles(proposals);
  const MatrixInstruction* matrix = propose_with_matrices(proposals);
  if (const std::optional<Scalar> type =
          matrix_conversion(*proposals.plain, proposals.problem.attributes.math, target)) {
    Proposals converted = proposals;
    converted.plain = make_shape(
        proposals.problem, {.decoding = {.convert = type}, .places = proposals.plain->formulation.places},
        target, proposals.exact_sizes);
    propose_with_matrices(converted);
  }
  propose_windows(proposals);
  // Thread tiles would make the same copies as a systolic tile, and then multiply more slowly.
  if (matrix == nullptr || !matrix->is_systolic()) propose_thread_tiles(proposals);
}

}  // namespace convjit
