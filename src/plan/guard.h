// Which bounds a kernel has to test, and which taps it can skip instead.
#pragma once

#include <vector>

#include "plan/frame.h"

namespace convjit {

// Whether tiles may reach past the dimension's extent.
bool overhangs(const Frame& frame, int dim);

// Whether products are formed there, which trimmed loops may prevent.
bool computes_past(const Frame& frame, int dim);

// Whether an access covers whole tiles, as a buffer's copy does, or only what the products need.
enum class Reach : uint8_t { Tiles, Products };

// These return a view with the tests that overhanging tiles need. A result is masked in every dimension.
View guarded_result(const Frame& frame, const View& view, Reach reach);
// An operand is masked in the k dimensions that are not `unmasked`, and elsewhere only kept inside its
// tensor.
View guarded_operand(const Frame& frame, const View& view, Reach reach,
                     const std::vector<int>& unmasked = {});
// An input of the epilogue has no k.
View guarded_input(const Frame& frame, const View& view, Reach reach);

// Whether keeping the view inside its tensor already masks the tail of `dim`.
bool bounds_tail(const View& view, const Dim& dim);

// Ends each loop at its dimension's extent, where no other thread has to keep in step.
Frame with_trimmed_loops(Frame frame);

// Shortens k loops to the taps, or pixels, at which both operands have an element in bounds, and drops the
// tests that this makes redundant.
Frame without_empty_taps(Frame frame);

}  // namespace convjit
