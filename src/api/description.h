// Translates between the public Description and the generator's Problem.
#pragma once

#include <cstdint>
#include <vector>

#include "api/tensors.h"
#include "compile/family.h"

namespace convjit {

constexpr int64_t kSizeOfWhole = -1;  // among the sizes of a formula's tensor

// The sizes and axes alone, checked; the formats are left empty.
Problem resolve_geometry(const Description& description);

// Fills in every default, and validates.
Problem resolve(const Description& description);

// Describes the same layer over another batch or other pixels, and sizes dst to match.
Description with_src_sizes(Description description, const std::vector<int64_t>& sizes);

// How a description that with_src_sizes() has returned follows src's sizes. `problem` is its resolved form.
Sizing sizing_of(const Description& description, const Problem& problem);
// The dimensions of src along which some other tensor has fixed sizes or strides.
LayerFamily::Pinned pinned_dimensions(const Description& description);

// Both sides over one list of sizes.
ReorderProblem resolve_reorder(const Tensor& from, const Tensor& to);

}  // namespace convjit
