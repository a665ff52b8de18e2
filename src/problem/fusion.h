// The rules for what surrounds a convolution: formulas, segments, padding modes and upsampling.
#pragma once

#include <optional>
#include <span>

#include "problem/formats.h"

namespace convjit {

// Whether src is upsampled or has other padding than zeros.
bool remaps_src(const Problem& problem);
bool upsamples(const Problem& problem);
// Whether the problem has anything that this header is about.
bool is_fused(const Problem& problem);
// Whether all that it fuses, if anything, is a formula on its result that stores that result.
bool fuses_only_result(const Problem& problem);
// Whether an input is more than a tensor in memory, so that its elements or their addresses must be computed.
bool is_computed_input(const Problem& problem, Which which);
// Whether the result's own tensor is written. It is not if its formula's first value is only a reduction.
bool stores_result(const Problem& problem);

// The padding that a mode other than zeros must make up, before and after an axis.
struct Margins {
  int64_t before = 0;
  int64_t after = 0;
};
Margins margins_of(const Problem& problem, const SpatialAxis& axis);

// What is left out takes its default.
struct ResultSpec {
  std::optional<Scalar> type;
  std::string tag;
  std::vector<int64_t> strides;
};

// Gives a tensor to each further value of the result's formula. One that has an element for each of the
// result takes its type and its order of channels and pixels by default, and any other is a dense f32, or
// f64.
void resolve_results(Problem& problem, std::span<const ResultSpec> specs);

// Makes `which` consist of `segments`. Its own format then gives only the type.
void set_segments(Problem& problem, Which which, int axis, std::vector<ShapedTensor> segments);

// Throws an input error for a breach.
void validate_fusion(const Problem& problem);

}  // namespace convjit
