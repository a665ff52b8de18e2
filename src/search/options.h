// What a caller may decide about how a problem is computed.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace convjit {

struct SearchOptions {
  std::string tiling;  // forces this one, unless empty
  int64_t workspace_limit = std::numeric_limits<int64_t>::max();
  bool exact_sizes = false;      // compile sizes in, instead of passing them as arguments
  bool structural_zeros = true;  // allow Winograd, and plans that are slow where a sum is NaN
};

}  // namespace convjit
