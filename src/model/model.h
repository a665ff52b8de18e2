// The analytic models: how long a tiling will take, from its outline and without planning it.
#pragma once

#include "outline/estimate.h"

namespace convjit {

// The models count in doubles.
constexpr double real(int64_t count) { return static_cast<double>(count); }

// What every part of a model looks at.
class Priced {
 public:
  Priced(const Shape& shape, const Tiling& tiling, const Nest& nest, const Target& target)
      : shape_(shape), dims_(shape.gemm.dims), tiling_(tiling), nest_(nest), target_(target) {}

 protected:
  const Shape& shape_;
  const std::vector<Dim>& dims_;
  const Tiling& tiling_;
  const Nest& nest_;
  const Target& target_;
};

struct Estimate {
  double us = 0;
  int64_t workspace_bytes = 0;  // beyond the formulation's
};

// Outlines the tiling, and prices it by the model that suits it.
Result<Estimate> estimate(const Shape& shape, const Tiling& tiling, const Nest& nest, const Target& target);

Result<Estimate> estimate_for_cores(const Outlined& outlined);
Result<Estimate> estimate_for_gpu(const Outlined& outlined);
// This model's constants come from the chips' published widths and rates. None has been fitted to a
// measurement.
Result<Estimate> estimate_systolic(const Outlined& outlined);

// What formulas and reductions add to those. On a GPU, the formula of a staged operand is in
// estimate_for_gpu().
Estimate estimate_fusion(const Outlined& outlined);

// The steps in each piece of a split sum, when `places` blocks are resident and share `tiles`.
int64_t piece_steps(const Tiling& tiling, int64_t steps, int64_t tiles, int64_t places);

// The bytes that a Gemm's tensors hold.
double tensor_bytes(const Gemm& gemm);

}  // namespace convjit
