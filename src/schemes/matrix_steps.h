// The ways to take one step along k with wgmma or mma.sync.
#pragma once

#include <vector>

#include "schemes/draft.h"

namespace convjit {

constexpr int64_t kMostUnrolled = 40;  // instructions between two waits; more only slows the compiler

// Each list is innermost first.
struct Step {
  std::vector<Factor> depth;
  std::vector<Factor> unroll;
};

// These sum over channels, which are the last factor of `unroll`.
std::vector<Step> channel_steps(const Shape& shape, const MatrixInstruction& matrix);
// Where A is gathered, the taps of a row share their loads, and those of a column share whole fragments. A
// step therefore has the first of `taps`, or the first several.
std::vector<Step> gathered_channel_steps(const Shape& shape, const MatrixInstruction& matrix,
                                         const std::vector<int>& taps);

// Those of a weight gradient.
std::vector<Step> pixel_steps(const Shape& shape, const MatrixInstruction& matrix);

}  // namespace convjit
