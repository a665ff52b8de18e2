// The model for tilings of systolic instructions. Its constants are estimates from the chips' published
// widths and rates; none has been fitted to a measurement.
#pragma once

#include "search/model.h"

namespace convjit {

Result<Estimate> estimate_systolic(const Shape& shape, const Tiling& tiling, const Nest& nest,
                                   const Target& target);

}  // namespace convjit
