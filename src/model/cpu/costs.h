// The constants of the model for CPU cores, which bench/fit_model.cpp fits to measurements.
#pragma once

#include <array>

#include "model/model.h"

namespace convjit::core {

enum Cost : uint8_t {
#define CONVJIT_COST(name, ...) k##name,
#include "data/cpu_costs.inc"
#undef CONVJIT_COST
  kCostCount
};

using Costs = std::array<double, kCostCount>;

// Cores with vectors of 64 bytes have costs of their own.
inline bool is_wide(const Target& target) { return target.vector_bytes > 32; }

Estimate estimate(const Priced& priced, const Costs& costs);

}  // namespace convjit::core
