#include "tiling/number_types.h"

#include "gemm/zero_points.h"
#include "target/matrix.h"

namespace convjit {
namespace {

// The correction for the weights' zero point is an s32 per group and pixel, so it takes this many channels
// in a group to be worth its traffic.
constexpr int64_t kLeastChannelsToCorrect = 16;
constexpr int64_t kLongestNarrowSum = 2048;  // terms; see promotion_level()

}  // namespace

std::vector<Decoding> zero_point_decodings(const Problem& problem) {
  std::array<bool, 2> correct = has_zero_points(problem);
  correct[1] = correct[1] && problem.out_channels / problem.groups >= kLeastChannelsToCorrect;
  if (!correct[0] && !correct[1]) return {{}};
  return {{.correct = correct}, {}};
}

bool suits_matrices(const Gemm& gemm, const Target& target, int rows) {
  const View& a = gemm.a.value();
  const View& b = gemm.b.value();
  return multiplies(target, rows, a.storage.type, b.storage.type) && !a.needs_decoding() &&
         !b.needs_decoding() && (a.storage.type != Scalar::F32 || gemm.may_round);
}

std::optional<Scalar> matrix_conversion(const Shape& shape, MathMode math, const Target& target, int rows) {
  const Scalar a = shape.gemm.view(Operand::A).storage.type;
  const Scalar b = shape.gemm.view(Operand::B).storage.type;
  if (a == Scalar::F32 || b == Scalar::F32) {
    if (math == MathMode::Strict) return std::nullopt;
    if (math == MathMode::Tf32) return a == b ? std::nullopt : std::optional(Scalar::F32);
    return math == MathMode::F16 ? Scalar::F16 : Scalar::BF16;
  }
  if (!is_float(a) || bits(a) > 8) return std::nullopt;
  // Instructions take 8-bit operands only with k innermost, which pixels seldom are.
  const bool direct = multiplies(target, rows, a, b) && !shape.sums_pixels();
  return direct ? std::nullopt : std::optional(Scalar::F16);
}

std::optional<Dot> dot_product(const Gemm& gemm, const Target& target, int64_t depth) {
  // An element less its zero point may need all 32 bits.
  if (!gemm.b || gemm.a->needs_decoding() || gemm.b->needs_decoding()) return std::nullopt;
  const std::optional<Dot> dot = find_dot(target, gemm.a->storage.type, gemm.b->storage.type, depth);
  return dot && dot->instruction.sum() == gemm.accumulator() ? dot : std::nullopt;
}

std::optional<Dot> dot_product(const Gemm& gemm, const Target& target, const Nest& nest) {
  const int64_t depth = nest.count(Binding::Depth);
  return depth > 1 && nest.count(Binding::Rows) == 1 ? dot_product(gemm, target, depth) : std::nullopt;
}

std::optional<Dot> widened_dot_product(const Gemm& gemm, const Target& target) {
  const std::optional<Dot> dot = target.lanes == 1 ? dot_product(gemm, target) : std::nullopt;
  return dot && !dot->flips() && (dot->a == Scalar::U8 || dot->instruction.b == Scalar::U8) ? dot
                                                                                            : std::nullopt;
}

Scalar factor_type(const Gemm& gemm, const std::optional<Dot>& dot, Operand operand) {
  return !dot ? gemm.accumulator() : operand == Operand::A ? dot->a : dot->instruction.b;
}

Scalar buffer_type_on_cores(const View& view, Scalar factor) {
  return factor == Scalar::S32 && !view.needs_decoding() ? view.storage.type : factor;
}

std::optional<int> promotion_level(const Gemm& gemm, const Tiling& tiling, const Nest& nest) {
  if (!gemm.b || gemm.accumulator() != Scalar::F32 || bits(gemm.b->storage.type) != 8 ||
      nest.count(Binding::Rows) == 1)
    return std::nullopt;
  const auto terms = [&](int level) {
    const Point tile = nest.tile(level);
    int64_t count = 1;
    for (int d = 0; d < nest.rank; d++) count *= gemm.dims[d].role == Role::K ? tile[d] : 1;
    return count;
  };
  int level = nest.sum_level;
  while (level < nest.body_level && terms(level) > kLongestNarrowSum) level++;
  if (level == nest.sum_level) return std::nullopt;
  // A split sum runs its outer loops as one.
  return tiling.reduction == Reduction::Whole ? level : std::max(level, nest.steps_level);
}

}  // namespace convjit
