// Which bounds a kernel has to test, and which taps it can skip instead.
#pragma once

#include <vector>

#include "plan/plan.h"

namespace convjit {

// Whether tiles may reach past the dimension's extent.
bool overhangs(const Plan& plan, int dim);

// Whether products are formed there, which trimmed loops may prevent.
bool computes_past(const Plan& plan, int dim);

// Whether an access covers whole tiles, as a buffer's copy does, or only what the products need.
enum class Reach : uint8_t { Tiles, Products };

// `view` with the tests that overhanging tiles need. A result is masked in every dimension, an operand in
// the k dimensions that are not `unmasked`; elsewhere it is only kept inside its tensor.
View guarded(const Plan& plan, View view, bool result, const std::vector<int>& unmasked = {},
             Reach reach = Reach::Tiles);

// The same for an input of the epilogue.
View guarded_input(const Plan& plan, const View& view, Reach reach = Reach::Tiles);

// Whether keeping the view inside its tensor already masks the tail of `dim`.
bool bounds_tail(const View& view, const Dim& dim);

// Ends each loop at its dimension's extent, where no other thread has to keep in step.
void trim_loops(Plan& plan);

// Shortens k loops to the taps, or pixels, at which both operands have an element in bounds, and drops the
// tests that this makes redundant.
void skip_empty_taps(Plan& plan);

}  // namespace convjit
