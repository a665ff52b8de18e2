// The analytic models: how long a tiling will take, from counts alone and without planning it.
#pragma once

#include "support/error.h"
#include "tiling/nest.h"
#include "tiling/shape.h"

namespace convjit {

// The models count in doubles.
constexpr double real(int64_t count) { return static_cast<double>(count); }

struct Estimate {
  double us = 0;
  int64_t workspace_bytes = 0;  // beyond the formulation's
};

// A rejection names the limit that the tiling is sure to break.
Result<Estimate> estimate_for_cores(const Shape& shape, const Tiling& tiling, const Nest& nest,
                                    const Target& target);
Result<Estimate> estimate_for_gpu(const Shape& shape, const Tiling& tiling, const Nest& nest,
                                  const Target& target);

// The bytes that a Gemm's tensors hold.
double tensor_bytes(const Gemm& gemm);

}  // namespace convjit
