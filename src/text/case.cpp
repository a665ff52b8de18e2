#include "text/case.h"

#include "problem/formats.h"
#include "support/text.h"
#include "text/attribute_text.h"
#include "text/descriptor.h"
#include "text/settings.h"

namespace convjit {

std::string to_string(const Problem& problem) { return to_string(problem, {}); }

std::string to_string(const Problem& problem, const GivenValues& values) {
  std::string text = problem.transposed ? "--deconv " : "";
  const auto option = [&](std::string_view key, std::string_view value, std::string_view usual = "") {
    if (value != usual) text += format("--{}={} ", key, value);
  };
  const bool usual_bias = problem.bias && problem.bias->type == default_bias_type(problem.weights.type);
  if (problem.direction == Direction::Forward) option("dir", usual_bias ? "FWD_B" : "FWD_D");
  if (problem.direction == Direction::BackwardData) option("dir", "BWD_D");
  if (problem.direction == Direction::BackwardWeights) option("dir", usual_bias ? "BWD_WB" : "BWD_W");

  const FormatSpec src = activation_spec(problem.src, src_sizes(problem));
  const FormatSpec weights = weights_spec(problem.weights, weights_sizes(problem));
  const FormatSpec dst = activation_spec(problem.dst, dst_sizes(problem));
  const bool one_type = src.type == weights.type && src.type == dst.type;
  option("dt", one_type ? std::string(name(src.type))
                        : format("{}:{}:{}", name(src.type), name(weights.type), name(dst.type)));
  if (problem.bias && !usual_bias) option("bia-dt", name(problem.bias->type));
  option("stag", src.tag, "any");
  option("wtag", weights.tag, "any");
  option("dtag", dst.tag, "any");
  std::string strides =
      format("{}:{}:{}", join(src.strides, "x"), join(weights.strides, "x"), join(dst.strides, "x"));
  if (problem.bias) {
    const FormatSpec bias = activation_spec(*problem.bias, {&problem.out_channels, 1});
    if (!bias.strides.empty()) strides += format(":{}", bias.strides[0]);
  }
  option("strides", strides, "::");

  const Attributes& attributes = problem.attributes;
  option("alg", kAlgorithmNames[static_cast<int>(attributes.algorithm)], "direct");
  option("attr-scales", quantities_text(QuantityKind::Scale, attributes, values));
  option("attr-zero-points", quantities_text(QuantityKind::ZeroPoint, attributes, values));
  option("attr-post-ops", post_ops_text(problem));
  option("attr-fpmath", kMathModeNames[static_cast<int>(attributes.math)], "strict");
  if (!attributes.deterministic) option("attr-deterministic", "false");
  if (problem.alignment != Problem().alignment) option("alignment", format("{}", problem.alignment));
  return text + fusion_text(problem) + descriptor_text(problem);
}

}  // namespace convjit
