// The rates of an NVIDIA chip, for the model.
#pragma once

#include <string_view>

#include "target/target.h"

namespace convjit::cuda {

// As the driver describes it. A chip that shares the host's memory may give 0 for that.
struct Chip {
  std::string_view name;
  int capability = 80;
  int kilohertz = 0;
  int memory_kilohertz = 0;
  int memory_bus_bits = 0;
};

Target with_rates(Target target, const Chip& chip);

}  // namespace convjit::cuda
