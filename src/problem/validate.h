// The rules and limits that a problem must meet. A breach is an input error that names the field, its
// value and the rule.
#pragma once

#include <cstdint>

#include "problem/arguments.h"
#include "problem/problem.h"

namespace convjit {

// Below these, sums and products of a few sizes cannot overflow 64 bits.
constexpr int64_t kMaxElements = int64_t{1} << 46;         // of one tensor, with its gaps and padding
constexpr int64_t kMaxStep = (int64_t{1} << 31) - 1;       // stride, dilation, and padding of either sign
constexpr int64_t kMaxTaps = int64_t{1} << 30;             // of the whole filter
constexpr int64_t kMaxMultiplications = int64_t{1} << 60;  // of the whole problem
constexpr int64_t kMaxUpsampling = 1024;
constexpr int kMaxAlignment = 256;

// Checks the sizes and axes alone. Call it before building formats from them.
void validate_geometry(const Problem& problem);

// Checks one tensor on its own: its span, and that a result does not overlap itself.
void validate_layout(const Argument& tensor);

// Checks everything.
void validate(const Problem& problem);

// The output size that padding of `axis.pad` before and `pad_after` behind gives; for a transposed axis,
// output padding is subtracted from `pad_after`. Throws if the axis breaks a limit or the size is not
// positive. `letter` is d, h or w.
int64_t output_size(const SpatialAxis& axis, int64_t pad_after, bool transposed, char letter);

// 'd', 'h' or 'w'.
constexpr char axis_letter(size_t axis, size_t rank) { return "dhw"[3 - rank + axis]; }

}  // namespace convjit
