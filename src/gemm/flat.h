// A filter that covers its whole input is a linear layer. In NCHW a channel's pixels lie side by side, as its
// taps do in the weights, so both can count as channels, and a vector may run across them:
//
//   ic128 oc64 ih3 kh3 oh1     is     ic1152 oc64 ih1 kh1 oh1
//
// The same holds for a transposed layer of one input pixel, whose result is as large as its filter.
#pragma once

#include "problem/problem.h"
#include "support/error.h"

namespace convjit {

// The layer of one tap over the same memory.
Result<Problem> flattened(Problem problem);

}  // namespace convjit
