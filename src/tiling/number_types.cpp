#include "tiling/number_types.h"

#include "gemm/zero_points.h"
#include "problem/arguments.h"

namespace convjit {
namespace {

// The correction for the weights' zero point is an s32 per group and pixel, so it takes this many channels
// in a group to be worth its traffic.
constexpr int64_t kLeastChannelsToCorrect = 16;

// Moving a block costs about six instructions for each accumulator.
constexpr SumLimits kVectorSums{.longest = 2048, .block = 1024};
// A matrix instruction rounds once for all its terms, so these count instructions.
constexpr SumLimits kMatrixSums{.longest = 4096, .block = 2048};
constexpr SumLimits kNarrowSums{.longest = 2048, .block = 2048};
// Tensor cores truncate, which errs by about three units of f32 in each instruction. So many stay within the
// bound of a sum in f32.
constexpr SumLimits kSplitSums{.longest = 576, .block = 576};
// Two blocks of 255 * 255 fit 31 bits, which leaves room for a pipeline's last steps.
constexpr SumLimits kIntegerSums{.longest = 16384, .block = 16384};

}  // namespace

std::vector<Decoding> zero_point_decodings(const Problem& problem) {
  std::array<bool, 2> correct = has_zero_points(problem);
  correct[1] = correct[1] && problem.out_channels / problem.groups >= kLeastChannelsToCorrect;
  if ((!correct[0] && !correct[1]) || sums_outgrow_32_bits(problem)) return {{}};
  return {{.correct = correct}, {}};
}

const MatrixInstruction* suitable_matrix(const Gemm& gemm, const Target& target) {
  const View& a = gemm.a.value();
  const View& b = gemm.b.value();
  if (!suits_matrices(a) || !suits_matrices(b) || (a.storage.type == Scalar::F32 && !gemm.may_round))
    return nullptr;
  for (const MatrixInstruction& matrix : target.matrices) {
    if (matrix.multiplies(a.matrix_type(), b.matrix_type())) return &matrix;
  }
  return nullptr;
}

std::optional<Dot> dot_product(const Gemm& gemm, const Target& target, int64_t depth) {
  // An element less its zero point may need all 32 bits.
  if (!gemm.b || gemm.a->needs_decoding() || gemm.b->needs_decoding()) return std::nullopt;
  const std::optional<Dot> dot = find_dot(target, gemm.a->storage.type, gemm.b->storage.type, depth);
  return dot && dot->instruction.sum() == gemm.accumulator() ? dot : std::nullopt;
}

std::optional<Dot> dot_product(const Gemm& gemm, const Target& target, const Nest& nest) {
  const int64_t depth = nest.count(Binding::Depth);
  return depth > 1 && !nest.has_matrix() ? dot_product(gemm, target, depth) : std::nullopt;
}

std::optional<Dot> widened_dot_product(const Gemm& gemm, const Target& target) {
  const std::optional<Dot> dot = target.is_cpu() ? dot_product(gemm, target) : std::nullopt;
  return dot && !dot->flips() && (dot->a == Scalar::U8 || dot->instruction.b == Scalar::U8) ? dot
                                                                                            : std::nullopt;
}

Scalar factor_type(const Gemm& gemm, const std::optional<Dot>& dot, Operand operand) {
  return !dot ? gemm.accumulator() : operand == Operand::A ? dot->a : dot->instruction.b;
}

Scalar buffer_type_on_cores(const View& view, Scalar factor) {
  return factor == Scalar::S32 && !view.needs_decoding() ? view.storage.type : factor;
}

bool has_narrow_sums(const Gemm& gemm, const Nest& nest) {
  return nest.has_matrix() && gemm.accumulator() == Scalar::F32 &&
         (bits(gemm.b->matrix_type()) == 8 || gemm.is_split());
}

std::optional<SumLimits> sum_limits(const Gemm& gemm, const Nest& nest) {
  if (!is_float(gemm.accumulator()))
    return gemm.epilogue.upper.defined() ? std::optional(kIntegerSums) : std::nullopt;
  if (!nest.has_matrix()) return kVectorSums;
  if (has_narrow_sums(gemm, nest)) return gemm.is_split() ? kSplitSums : kNarrowSums;
  const int64_t depth = nest.count(Binding::Depth);
  return SumLimits{kMatrixSums.longest * depth, kMatrixSums.block * depth};
}

}  // namespace convjit
