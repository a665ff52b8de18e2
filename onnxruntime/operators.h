// ONNX's operators in convjit's terms.
#pragma once

#include <functional>

#include "graph.h"

namespace convjit::onnx {

// Which inputs of a convolution's node are what. An absent one is empty.
struct Roles {
  std::string src, weights, bias;
  std::string src_scale, weights_scale, dst_scale;
  std::string src_zero_point, weights_zero_point, dst_zero_point;
};

// Nothing unless it is Conv, ConvTranspose, ConvInteger or QLinearConv.
std::optional<Roles> roles_of(const Node& node);

// A Pad that a convolution can do itself.
struct Padding {
  int32_t mode = 0;
  Sizes sides;  // before each spatial axis, and then after each
};

std::optional<Padding> padding_of(const Node& node, const Values& values, size_t rank);

// The axes that a node reduces in a tensor of that rank. It is empty for any other node.
Sizes reduced_axes(const Node& node, const Values& values, size_t rank);
bool keeps_rank(const Node& reduction);

// The node as a formula, or nothing if it has none. `name` gives the text for one of its inputs.
std::optional<std::string> formula_of(const Node& node, const Values& values, size_t rank,
                                      const std::function<std::string(const std::string&)>& name);

}  // namespace convjit::onnx
