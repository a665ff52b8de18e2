// Translates between the public Tensor and the generator's formats. `field` names the tensor in errors.
#pragma once

#include <string_view>

#include "convjit/convjit.hpp"
#include "problem/formats.h"

namespace convjit {

Scalar scalar_of(Type type, Scalar automatic_choice, std::string_view field);

// "(8, 64, 56, 56)"
std::string show(const std::vector<int64_t>& sizes);
void check_sizes(const std::vector<int64_t>& sizes, std::string_view field);

bool has_format(const Tensor& tensor);
FormatSpec spec_of(const Tensor& tensor, size_t rank, Scalar automatic_type, std::string_view field);
// The same for a tensor that may not be left as `any`.
FormatSpec decided_spec(const Tensor& tensor, size_t rank, Scalar automatic_type, std::string_view field);

Tensor tensor_of(FormatSpec spec, std::vector<int64_t> sizes);
Tensor describe_activation(const TensorFormat& format, const std::vector<int64_t>& sizes);
Tensor describe_weights(const TensorFormat& format, const std::vector<int64_t>& sizes);

}  // namespace convjit
