// What the operands' number types ask of a tiling.
#pragma once

#include <optional>
#include <vector>

#include "problem/problem.h"
#include "target/dot.h"
#include "target/target.h"
#include "tiling/nest.h"

namespace convjit {

constexpr int64_t kDeepestDot = 4;

// The ways to honour the problem's zero points, best first. The last needs no workspace.
std::vector<Decoding> zero_point_decodings(const Problem& problem);

inline bool suits_matrices(const View& view) { return view.widened || !view.needs_decoding(); }

// The fastest instruction that can multiply the operands as they are, or null.
const MatrixInstruction* suitable_matrix(const Gemm& gemm, const Target& target);

// The dot product that takes `depth` lanes of k, or else the target's deepest for these operands.
std::optional<Dot> dot_product(const Gemm& gemm, const Target& target, int64_t depth = kDeepestDot);
// The one that a nest multiplies with, if any.
std::optional<Dot> dot_product(const Gemm& gemm, const Target& target, const Nest& nest);

// The one that serves a core for elements that are widened to a word each: an unsigned factor's other bytes
// are zero.
std::optional<Dot> widened_dot_product(const Gemm& gemm, const Target& target);

// What the elements of an operand are converted to, before vectors of them are multiplied.
Scalar factor_type(const Gemm& gemm, const std::optional<Dot>& dot, Operand operand);

// What a core's buffer holds. Its copy converts too, but narrow integers stay so: their products are cheaper
// where the compiler sees their range.
Scalar buffer_type_on_cores(const View& view, Scalar factor);

// Whether tensor cores add with fewer bits than the sum needs: with only about 13 for fp8, and without
// rounding for split f32.
bool has_narrow_sums(const Gemm& gemm, const Nest& nest);

// A sum of more than `longest` terms in one accumulator is added up in blocks of at most `block`.
struct SumLimits {
  int64_t longest = 0;
  int64_t block = 0;
};

// Integer sums that fit 32 bits have no limits.
std::optional<SumLimits> sum_limits(const Gemm& gemm, const Nest& nest);

}  // namespace convjit
