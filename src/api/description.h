// Translates between the public Description and the generator's Problem.
#pragma once

#include <cstdint>
#include <vector>

#include "api/tensors.h"

namespace convjit {

// The sizes and axes alone, checked; the formats are left empty.
Problem resolve_geometry(const Description& description);

// Fills in every default, and validates.
Problem resolve(const Description& description);

// Describes the same layer over another batch or other pixels, and sizes dst to match.
Description with_src_sizes(Description description, const std::vector<int64_t>& sizes);

// Both sides of a reorder over one list of sizes.
struct ReorderProblem {
  std::vector<int64_t> sizes;
  TensorFormat from;
  TensorFormat to;
};
ReorderProblem resolve_reorder(const Tensor& from, const Tensor& to);

}  // namespace convjit
