#include "operators.h"

#include <convjit/convjit.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace convjit::onnx {
namespace {

struct Pointwise {
  size_t inputs;
  const char* pattern;
};

const std::map<std::string, Pointwise> kPointwise{
    {"Add", {2, "{0}+{1}"}},
    {"Sum", {2, "{0}+{1}"}},
    {"Sub", {2, "{0}-{1}"}},
    {"Mul", {2, "{0}*{1}"}},
    {"Div", {2, "{0}/{1}"}},
    {"Min", {2, "minimum({0},{1})"}},
    {"Max", {2, "maximum({0},{1})"}},
    {"PRelu", {2, "where({0}<0,{0}*{1},{0})"}},
    {"Neg", {1, "-{0}"}},
    {"Abs", {1, "abs({0})"}},
    {"Sqrt", {1, "sqrt({0})"}},
    {"Reciprocal", {1, "1/{0}"}},
    {"Exp", {1, "exp({0})"}},
    {"Log", {1, "log({0})"}},
    {"Sin", {1, "sin({0})"}},
    {"Cos", {1, "cos({0})"}},
    {"Erf", {1, "erf({0})"}},
    {"Tanh", {1, "tanh({0})"}},
    {"Relu", {1, "relu({0})"}},
    {"Sigmoid", {1, "sigmoid({0})"}},
    {"Softplus", {1, "softplus({0})"}},
    {"Mish", {1, "mish({0})"}},
    {"HardSwish", {1, "{0}*minimum(maximum({0}*0.16666666666666666+0.5,0),1)"}},
};

// Newer versions of an operator take as an input what older ones had as an attribute.
std::optional<Sizes> list_of(const Node& node, const Values& values, const std::string& name, size_t number) {
  if (node.input(number).empty()) return node.list(name);
  const std::vector<double>& numbers = values.at(node.inputs[number]).numbers;
  return numbers.empty() ? std::nullopt : std::optional(Sizes(numbers.begin(), numbers.end()));
}

std::string literal(double number) { return fmt::format("({})", number); }

}  // namespace

std::optional<Roles> roles_of(const Node& node) {
  const auto at = [&](size_t number) { return node.input(number); };
  if (node.type == "Conv" || node.type == "ConvTranspose") return Roles{at(0), at(1), at(2)};
  if (node.type == "QLinearConv") return Roles{at(0), at(3), at(8), at(1), at(4), at(6), at(2), at(5), at(7)};
  if (node.type != "ConvInteger") return std::nullopt;
  return Roles{.src = at(0), .weights = at(1), .src_zero_point = at(2), .weights_zero_point = at(3)};
}

std::optional<Padding> padding_of(const Node& node, const Values& values, size_t rank) {
  static const std::map<std::string, int32_t> modes{{"constant", CONVJIT_PAD_ZEROS},
                                                    {"reflect", CONVJIT_PAD_REFLECT},
                                                    {"edge", CONVJIT_PAD_REPLICATE},
                                                    {"wrap", CONVJIT_PAD_CIRCULAR}};
  if (node.type != "Pad" || !node.input(3).empty()) return std::nullopt;
  const auto mode = modes.find(node.text("mode", "constant"));
  const Sizes pads = list_of(node, values, "pads", 1).value_or(Sizes());
  const bool fills_zeros = node.input(2).empty() ? node.number("value", 0) == 0
                                                 : values.at(node.inputs[2]).numbers == std::vector{0.0};
  if (mode == modes.end() || !fills_zeros || pads.size() != 2 * rank) return std::nullopt;
  Padding padding{mode->second};
  for (size_t i = 0; i < pads.size(); i++) {
    if (i % rank < 2 ? pads[i] != 0 : pads[i] < 0) return std::nullopt;
    if (i % rank >= 2) padding.sides.push_back(pads[i]);
  }
  return padding;
}

Sizes reduced_axes(const Node& node, const Values& values, size_t rank) {
  Sizes axes;
  for (size_t axis = 2; axis < rank && node.type == "GlobalAveragePool"; axis++)
    axes.push_back(static_cast<int64_t>(axis));
  if (node.type == "ReduceMean" || node.type == "ReduceSum")
    axes = list_of(node, values, "axes", 1).value_or(Sizes());
  const auto count = static_cast<int64_t>(rank);
  for (int64_t& axis : axes) axis += axis < 0 ? count : 0;
  std::ranges::sort(axes);
  const bool is_valid =
      !axes.empty() && axes[0] >= 0 && axes.back() < count && std::ranges::adjacent_find(axes) == axes.end();
  return is_valid ? axes : Sizes();
}

bool keeps_rank(const Node& reduction) { return reduction.number("keepdims", 1) != 0; }

std::optional<std::string> formula_of(const Node& node, const Values& values, size_t rank,
                                      const std::function<std::string(const std::string&)>& name) {
  const auto input = [&](size_t number) {
    const Value& value = values.at(node.input(number));
    const bool is_number =
        value.numbers.size() == 1 && !std::isnan(value.numbers[0]) && value.sizes->size() <= rank;
    return is_number ? literal(value.numbers[0]) : name(node.input(number));
  };
  const auto attribute = [&](const char* key, double otherwise) {
    return literal(node.number(key, otherwise));
  };
  const std::string& type = node.type;
  const auto is_nan = [](const auto& entry) { return !entry.second.empty() && std::isnan(entry.second[0]); };
  if (node.inputs.empty() || node.outputs.size() != 1 || std::ranges::any_of(node.numbers, is_nan))
    return std::nullopt;
  if (const auto found = kPointwise.find(type);
      found != kPointwise.end() && found->second.inputs == node.inputs.size()) {
    const std::string first = input(0);
    return fmt::format(fmt::runtime(found->second.pattern), first, input(node.inputs.size() - 1));
  }
  if (type == "LeakyRelu") return fmt::format("where({0}<0,{0}*{1},{0})", input(0), attribute("alpha", 0.01));
  if (type == "Elu") return fmt::format("where({0}<0,elu({0})*{1},{0})", input(0), attribute("alpha", 1));
  if (type == "HardSigmoid")
    return fmt::format("minimum(maximum({}*{}+{},0),1)", input(0), attribute("alpha", 0.2),
                       attribute("beta", 0.5));
  if (type == "Gelu")
    return fmt::format("{}({})", node.text("approximate", "") == "tanh" ? "gelu_tanh" : "gelu", input(0));
  if (type == "Pow") {
    const Value& exponent = values.at(node.input(1));
    if (exponent.numbers.size() != 1 || !std::isfinite(exponent.numbers[0]) || exponent.sizes->size() > rank)
      return std::nullopt;
    return fmt::format("pow({},{})", input(0), exponent.numbers[0]);
  }
  if (type == "Clip") {
    constexpr double kLargest = std::numeric_limits<float>::max();
    const std::string x = input(0);
    const std::string low = node.input(1).empty() ? attribute("min", -kLargest) : input(1);
    return fmt::format("minimum(maximum({},{}),{})", x, low,
                       node.input(2).empty() ? attribute("max", kLargest) : input(2));
  }
  const Sizes axes = reduced_axes(node, values, rank);
  if (axes.empty()) return std::nullopt;
  return fmt::format("{}({},{})", type == "ReduceSum" ? "sum" : "mean", input(0), fmt::join(axes, ","));
}

}  // namespace convjit::onnx
