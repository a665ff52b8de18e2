// What checking a Winograd convolution needs beyond the reference.
#pragma once

#include <span>

#include "problem/arguments.h"

namespace convjit {

// Transforms dense [oc, ic, 3, 3] weights in f64 arithmetic. Block padding becomes zero.
void pack_winograd_weights(std::span<const float> plain, const Argument& packed, void* to);

// How much further than a direct sum a result may be from the truth, for factors of random sign; 0 unless the
// algorithm is Winograd. `problem` has plain weights, and `tensors` are its host pointers. docs/numerics.md
// explains the terms.
double winograd_error_bound(const Problem& problem, std::span<const void* const> tensors);

}  // namespace convjit
