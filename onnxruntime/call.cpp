#include "call.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

namespace convjit::onnx {
namespace {

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  throw Failure(CONVJIT_BAD_INPUT, fmt::format(pattern, std::forward<Arguments>(arguments)...));
}

// An attribute with so many values, or none.
Sizes list_of(const Node& node, const std::string& name, size_t count) {
  Sizes list = node.list(name);
  if (!list.empty() && list.size() != count)
    refuse("{} has {} values, but needs {}", name, list.size(), count);
  return list;
}

const int64_t* or_null(const Sizes& list) { return list.empty() ? nullptr : list.data(); }

}  // namespace

void check(convjit_status status) {
  if (status != CONVJIT_OK) throw Failure(status, convjit_last_error());
}

int64_t elements_of(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

Call::Call(const Fixed& fixed, const SizesOf& sizes_of) : fixed_(fixed) {
  const Region& region = fixed.region;
  const Sizes& sizes = sizes_of(region.source);
  if (sizes.size() != region.rank)
    refuse("{} has {} axes, but needs {}", region.source, sizes.size(), region.rank);
  description.alignment = 1;
  description.src = tensor(region.source, sizes, region.rank);
  description.dst = tensor(region.results[0], sizes, region.rank);
  description.map = region.convolution ? 0 : 1;
  if (region.convolution) {
    describe_weights(sizes_of);
    describe_geometry();
  }
  describe_formula(sizes_of);
}

convjit_tensor Call::tensor(const std::string& name, const Sizes& sizes, size_t rank) const {
  if (sizes.size() > rank) refuse("{} has {} axes, but at most {} are expected", name, sizes.size(), rank);
  convjit_tensor made{.type = fixed_.values.at(name).type,
                      .rank = static_cast<int32_t>(rank),
                      .tag = fixed_.channels_last.contains(name) ? "axb" : "abx"};
  std::ranges::copy(sizes, std::fill_n(made.sizes, rank - sizes.size(), 1));
  return made;
}

void Call::describe_weights(const SizesOf& sizes_of) {
  const Roles& roles = fixed_.roles;
  const Node& node = fixed_.region.convolution.value();
  const Sizes& given = sizes_of(roles.weights);
  const auto groups = static_cast<int64_t>(node.number("group", 1));
  if (given.size() != fixed_.region.rank || groups < 1 || given[0] % groups != 0)
    refuse("weights of the shape {} do not suit {} groups in {} axes", given, groups, fixed_.region.rank);
  description.groups = groups;
  description.transposed = node.type == "ConvTranspose" ? 1 : 0;
  Sizes sizes = given;
  sizes[0] /= groups;
  if (description.transposed != 0) std::swap(sizes[0], sizes[1]);
  sizes.insert(sizes.begin(), groups);
  description.weights = tensor(roles.weights, sizes, sizes.size());
  description.weights.tag = description.transposed != 0 ? "giohw" : "goihw";
  const int64_t channels = description.dst.sizes[1] = groups * sizes[1];
  if (!roles.bias.empty()) {
    if (sizes_of(roles.bias) != Sizes{channels})
      refuse("the bias has the shape {}, for {} channels", sizes_of(roles.bias), channels);
    description.bias = {
        .type = roles.src_scale.empty() ? description.src.type : CONVJIT_F32, .rank = 1, .sizes = {channels}};
  }
  const auto quantity = [&](const std::string& name, bool may_vary) -> convjit_quantization {
    const int64_t count = name.empty() ? 1 : elements_of(sizes_of(name));
    if (count != 1 && (count != channels || !may_vary))
      refuse("{} has {} values, for {} channels", name, count, channels);
    return {fixed_.values.at(name).type, count > 1 ? 1 : 0};
  };
  description.src_scale = quantity(roles.src_scale, false);
  description.weights_scale = quantity(roles.weights_scale, true);
  description.dst_scale = quantity(roles.dst_scale, false);
  description.src_zero_point = quantity(roles.src_zero_point, false);
  description.weights_zero_point = quantity(roles.weights_zero_point, true);
  description.dst_zero_point = quantity(roles.dst_zero_point, false);
}

void Call::describe_geometry() {
  const Region& region = fixed_.region;
  const Node& node = region.convolution.value();
  const size_t axes = region.rank - 2;
  convjit_description& d = description;
  std::fill_n(d.stride, axes, 1);
  std::fill_n(d.dilation, axes, 1);
  std::ranges::copy(list_of(node, "strides", axes), d.stride);
  std::ranges::copy(list_of(node, "dilations", axes), d.dilation);
  std::ranges::copy(list_of(node, "output_padding", axes), d.output_padding);
  Sizes shape = node.list("output_shape");
  if (!shape.empty() && shape.size() != region.rank) shape = list_of(node, "output_shape", axes);
  if (shape.size() == region.rank) shape.erase(shape.begin(), shape.begin() + 2);
  const std::string auto_pad = node.text("auto_pad", "NOTSET");
  const Sizes pads = list_of(node, "pads", 2 * axes);
  if (auto_pad != "NOTSET" || !shape.empty()) {
    const convjit_tensor dst = std::exchange(d.dst, {});  // whose sizes follow from the padding
    check(convjit_onnx_padding(&d, auto_pad.c_str(), or_null(pads), or_null(shape)));
    d.dst = dst;
  } else if (!pads.empty()) {
    std::copy_n(pads.data(), axes, d.padding_begin);
    std::copy_n(pads.data() + axes, axes, d.padding_end);
  }
  const Padding padding =
      region.pad ? padding_of(*region.pad, fixed_.values, region.rank).value() : Padding{0, Sizes(2 * axes)};
  d.padding_mode = padding.mode;
  for (size_t i = 0; i < axes; i++) {
    if (d.stride[i] < 1 || d.dilation[i] < 1) refuse("strides and dilations must be positive");
    const int64_t sides =
        (d.padding_begin[i] += padding.sides[i]) + (d.padding_end[i] += padding.sides[axes + i]);
    const int64_t lost = (d.weights.sizes[3 + i] - 1) * d.dilation[i] + 1 - sides;
    const int64_t size = d.src.sizes[2 + i];
    if (d.transposed == 0 && size < lost)
      refuse("axis {} of {} has {} elements, and the filter needs {}", 2 + i, region.source, size, lost);
    d.dst.sizes[2 + i] = d.transposed != 0 ? (size - 1) * d.stride[i] + lost + d.output_padding[i]
                                           : (size - lost) / d.stride[i] + 1;
  }
}

void Call::describe_formula(const SizesOf& sizes_of) {
  const Region& region = fixed_.region;
  convjit_tensor& whole = description.dst;
  for (const std::string& name : fixed_.formula.tensors) {
    const convjit_tensor& operand = tensors_.emplace_back(tensor(name, sizes_of(name), region.rank));
    for (size_t axis = 0; axis < region.rank; axis++) {
      if (operand.sizes[axis] == 1 || operand.sizes[axis] == whole.sizes[axis]) continue;
      if (whole.sizes[axis] != 1)
        refuse("{} has the shape {}, which does not broadcast with {}", name, sizes_of(name),
               std::span(whole.sizes, region.rank));
      whole.sizes[axis] = operand.sizes[axis];
      outgrown = true;
    }
  }
  for (convjit_tensor& operand : tensors_)
    std::replace_if(
        operand.sizes, operand.sizes + operand.rank, [](int64_t size) { return size != 1; }, -1);
  if (outgrown && !region.convolution) {
    convjit_tensor& src = description.src;
    strides_.resize(region.rank);
    Sizes order(region.rank);
    std::iota(order.rbegin(), order.rend(), 0);
    if (fixed_.channels_last.contains(region.source))
      std::rotate(order.begin(), order.end() - 2, order.end() - 1);
    for (int64_t step = 1; const int64_t axis : order) {
      strides_[axis] = src.sizes[axis] == 1 ? 0 : step;
      step *= std::exchange(src.sizes[axis], whole.sizes[axis]);
    }
    src.tag = nullptr;
    src.strides = strides_.data();
  }
  for (const std::string& name :
       std::span(region.results).subspan(region.is_reduced.at(region.results[0]) ? 0 : 1))
    results_.push_back(tensor(name, {}, 0));
  if (!region.after.empty())
    description.dst_formula = {fixed_.formula.text.c_str(), tensors_.data(), tensors_.size(), results_.data(),
                               results_.size()};
}

Sizes Call::key() const {
  const convjit_description& d = description;
  Sizes key(d.weights.sizes, d.weights.sizes + d.weights.rank);
  key.insert(key.end(), {d.src.sizes[1], d.weights_scale.per_channel, d.weights_zero_point.per_channel});
  key.insert(key.end(), std::begin(d.padding_begin), std::end(d.padding_begin));
  key.insert(key.end(), std::begin(d.padding_end), std::end(d.padding_end));
  const auto add_ones = [&](const convjit_tensor& one) {
    for (int axis = 0; axis < one.rank; axis++)
      key.push_back(outgrown ? one.sizes[axis] : std::min<int64_t>(one.sizes[axis], 2));
  };
  add_ones(d.src);
  add_ones(d.dst);
  std::ranges::for_each(tensors_, add_ones);
  key.insert(key.end(), strides_.begin(), strides_.end());
  return key;
}

}  // namespace convjit::onnx
