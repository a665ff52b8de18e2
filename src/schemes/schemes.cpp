#include "schemes/schemes.h"

#include "tiling/number_types.h"

namespace convjit {
namespace {

// The conversions of both operands that are worth making for the sake of matrix instructions.
std::vector<Decoding> matrix_conversions(const Shape& shape, MathMode math, const Target& target) {
  using Decodings = std::vector<Decoding>;
  const auto to = [](Scalar type, Decoding::By by = Decoding::By::Copy) {
    return Decodings{{.convert = type, .by = by}};
  };
  if (target.matrices.empty()) return {};
  const bool systolic = target.matrices[0].is_systolic();
  const Scalar a = shape.gemm.view(Operand::A).storage.type;
  const Scalar b = shape.gemm.view(Operand::B).storage.type;
  if (a == Scalar::F32 || b == Scalar::F32) {
    if (math == MathMode::Strict) return systolic ? Decodings{} : to(Scalar::BF16, Decoding::By::Split);
    if (math == MathMode::Tf32) return a == b ? Decodings{} : to(Scalar::F32);
    const Scalar narrow = math == MathMode::F16 ? Scalar::F16 : Scalar::BF16;
    // Weights of the other 16-bit type fit tf32 alone.
    return to(bits(b) == 16 && b != narrow ? Scalar::F32 : narrow);
  }
  if (!is_float(a) || bits(a) > 8) return {};
  // Instructions take 8-bit operands only with k innermost, which pixels seldom are.
  if (suitable_matrix(shape.gemm, target) != nullptr && !shape.is_weight_gradient()) return {};
  // NVIDIA's copies to shared memory would no longer be asynchronous if they converted.
  return systolic ? concat(to(Scalar::F16), to(Scalar::F16, Decoding::By::Widen)) : to(Scalar::F16);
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
  for (const Decoding& decoding :
       matrix_conversions(*proposals.plain, proposals.problem.attributes.math, target)) {
    Proposals converted = proposals;
    converted.plain =
        make_shape(proposals.problem, {.decoding = decoding, .places = proposals.plain->formulation.places},
                   target, proposals.exact_sizes);
    if (converted.plain) propose_with_matrices(converted);
  }
  propose_windows(proposals);
  // Thread tiles would make the same copies as a systolic tile, and then multiply more slowly.
  if (matrix == nullptr || !matrix->is_systolic()) propose_thread_tiles(proposals);
}

}  // namespace convjit
