// The values of --attr-scales, --attr-zero-points and --attr-post-ops. They are read before any
// descriptor is known, so reading gives specs, which are then applied to each problem.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "problem/formats.h"
#include "text/case.h"
#include "text/fields.h"

namespace convjit {

enum class QuantityKind : uint8_t { Scale, ZeroPoint };

struct QuantitySpec {
  int index = 0;  // among argument::
  Quantity quantity;
  std::optional<double> value;
};

struct OperandSpec {
  FormatSpec format;
  int64_t mask = 0;  // bit j: it varies along dimension j
};

struct PostOpSpec {
  PostOpKind kind = PostOpKind::Relu;
  double alpha = 0;
  double beta = 0;
  std::optional<Scalar> sum_type;
  std::optional<OperandSpec> operand;
  std::optional<OperandSpec> condition;
};

// "src:common:0.5+wei:per_oc"
std::vector<QuantitySpec> parse_quantities(QuantityKind kind, std::string_view text);
// "per_oc:2.25". The output scale of oneDNN 1 and 2 is the same work as a scale of the weights.
std::vector<QuantitySpec> parse_output_scale(std::string_view text);
void apply_quantities(const std::vector<QuantitySpec>& specs, Case& target);
std::string quantities_text(QuantityKind kind, const Attributes& attributes, const GivenValues& values);

// "sum:0.5+relu+add:f32:per_oc". Applying needs the problem's dst.
std::vector<PostOpSpec> parse_post_ops(std::string_view text);
void apply_post_ops(const std::vector<PostOpSpec>& specs, Problem& problem);
std::string post_ops_text(const Problem& problem);

}  // namespace convjit
