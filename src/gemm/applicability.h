// Which items of a formulation suit a problem, and which go together.
#pragma once

#include <optional>

#include "gemm/formulation.h"

namespace convjit {

bool has_bias_gradient(const Problem& problem);

// Whether inlining changes anything for that tensor.
bool can_inline(const Problem& problem, Which which, bool fold);

// For a direct convolution. What depends on the tensors' copies is found only while formulating.
std::optional<Rejection> check_applies(const Problem& problem, const Formulation& formulation);

}  // namespace convjit
