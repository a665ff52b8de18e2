// From counted work to time. Each resource of a multiprocessor takes its own time, and a soft maximum
// joins those that overlap. The costs are in cycles; bench/fit_model.cpp fits them to measurements.
#pragma once

#include <array>

#include "model/gpu/work.h"

namespace convjit {

enum GpuCost : uint8_t {
#define CONVJIT_COST(name, ...) k##name,
#include "data/gpu_costs.inc"
#undef CONVJIT_COST
  kGpuCostCount
};

using GpuCosts = std::array<double, kGpuCostCount>;

constexpr GpuCosts kFittedGpuCosts{
#define CONVJIT_COST(name, value, meaning) value,
#include "data/gpu_costs.inc"
#undef CONVJIT_COST
};

double gpu_time_us(const GpuWork& work, const Target& target, const GpuCosts& costs = kFittedGpuCosts);

}  // namespace convjit
