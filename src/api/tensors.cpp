#include "api/tensors.h"

#include <algorithm>

#include "layout/tag.h"
#include "problem/validate.h"
#include "support/error.h"

namespace convjit {
namespace {

using Sizes = std::vector<int64_t>;
constexpr size_t kMaxRank = 6;

// These are in the order of Type, after `automatic`.
constexpr Scalar kScalars[] = {Scalar::F64,  Scalar::F32,  Scalar::F16,  Scalar::BF16,
                               Scalar::E4M3, Scalar::E5M2, Scalar::E2M1, Scalar::E8M0,
                               Scalar::S32,  Scalar::S8,   Scalar::U8};

Type type_of(Scalar scalar) {
  return static_cast<Type>(std::find(std::begin(kScalars), std::end(kScalars), scalar) - kScalars + 1);
}

}  // namespace

Scalar scalar_of(Type type, Scalar automatic_choice, std::string_view field) {
  const auto index = static_cast<size_t>(type);
  if (index > std::size(kScalars)) fail_input("{}: type {} is not a convjit::Type", field, index);
  return type == automatic ? automatic_choice : kScalars[index - 1];
}

std::string show(const Sizes& sizes) { return format("({})", join(sizes, ", ")); }

void check_sizes(const Sizes& sizes, std::string_view field) {
  if (sizes.empty() || sizes.size() > kMaxRank) {
    fail_input("{} has sizes {}, but a tensor has 1 to {} dimensions", field, show(sizes), kMaxRank);
  }
  double elements = 1;
  for (int64_t size : sizes) {
    if (size < 0) fail_input("{} has sizes {}, but none may be negative", field, show(sizes));
    elements *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  if (elements > kMaxElements) {
    fail_input("{} has sizes {}, but the limit is {} elements", field, show(sizes), kMaxElements);
  }
}

bool has_format(const Tensor& tensor) { return !tensor.tag.empty() || !tensor.strides.empty(); }

FormatSpec spec_of(const Tensor& tensor, size_t rank, Scalar automatic_type, std::string_view field) {
  if (!tensor.strides.empty() && !tensor.tag.empty()) fail_input("{} has both a tag and strides", field);
  if (!tensor.strides.empty() && tensor.strides.size() != rank) {
    fail_input("{} has the strides {}, but {} dimensions", field, show(tensor.strides), rank);
  }
  return {scalar_of(tensor.type, automatic_type, field),
          has_format(tensor) ? tensor.tag : std::string("abcdef", rank), tensor.strides};
}

Tensor tensor_of(FormatSpec spec, Sizes sizes) {
  if (!spec.strides.empty()) spec.tag.clear();
  return {type_of(spec.type), std::move(sizes), std::move(spec.tag), std::move(spec.strides)};
}

FormatSpec decided_spec(const Tensor& tensor, size_t rank, Scalar automatic_type, std::string_view field) {
  if (tensor.tag == "any") {
    fail_input("{} has the tag 'any'; ask the Convolution for the format that it chose", field);
  }
  return spec_of(tensor, rank, automatic_type, field);
}

Tensor describe_activation(const TensorFormat& format, const Sizes& sizes) {
  return tensor_of(activation_spec({format.type, format.layout}, sizes), sizes);
}

Tensor describe_weights(const TensorFormat& format, const Sizes& sizes) {
  if (format.winograd != 0) return tensor_of(weights_spec(format, sizes), merge_groups(sizes));
  FormatSpec spec = weights_spec({format.type, format.layout}, sizes);
  const bool grouped = spec.strides.empty()
                           ? leading_dimensions(spec.tag, static_cast<int>(sizes.size()) - 3) == 3
                           : spec.strides.size() == sizes.size();
  return tensor_of(std::move(spec), grouped ? sizes : merge_groups(sizes));
}

}  // namespace convjit
