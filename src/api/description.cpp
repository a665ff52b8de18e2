#include "api/description.h"

#include <algorithm>
#include <iterator>

#include "api/fusion.h"
#include "layout/tag.h"
#include "problem/formats.h"
#include "problem/validate.h"
#include "support/elements.h"
#include "support/error.h"

namespace convjit {
namespace {

using Sizes = std::vector<int64_t>;

Sizes per_axis(const Sizes& values, size_t rank, int64_t otherwise, std::string_view field) {
  if (values.size() == rank) return values;
  if (values.size() > 1) {
    fail_input("{} is {}, but needs one value, or one for each of the {} spatial axes", field, show(values),
               rank);
  }
  Sizes repeated(rank, values.empty() ? otherwise : values[0]);
  return repeated;
}

void resolve_channels(const Description& d, Problem& problem) {
  const Sizes& weights = d.weights.sizes;
  const bool grouped = weights.size() == d.src.sizes.size() + 1;
  if (!grouped && weights.size() != d.src.sizes.size()) {
    fail_input("weights has sizes {}, but src {} needs {} dimensions, or one more for the groups",
               show(weights), show(d.src.sizes), d.src.sizes.size());
  }
  if (d.groups < 1) fail_input("groups is {}, but must be positive", d.groups);
  if (grouped && (weights[0] < 1 || (d.groups != 1 && d.groups != weights[0]))) {
    fail_input("groups is {}, but weights {} has {}", d.groups, show(weights), weights[0]);
  }
  problem.groups = grouped ? weights[0] : d.groups;
  problem.in_channels = d.src.sizes[1];
  problem.out_channels = grouped ? weights[0] * weights[1] : weights[0];
  const int64_t per_group = weights[grouped ? 2 : 1];
  if (problem.in_channels % problem.groups != 0 || problem.in_channels / problem.groups != per_group) {
    fail_input(
        "src {} has {} channels, but weights {} expects {} in each of {} group(s); whatever the tags, "
        "sizes are [n, ic, spatial...] and [oc, ic/g, taps...]",
        show(d.src.sizes), problem.in_channels, show(weights), per_group, problem.groups);
  }
}

void resolve_axes(const Description& d, Problem& problem) {
  const size_t rank = d.src.sizes.size() - 2;
  const Sizes stride = per_axis(d.stride, rank, 1, "stride");
  const Sizes dilation = per_axis(d.dilation, rank, 1, "dilation");
  const Sizes before = per_axis(d.padding, rank, 0, "padding");
  const Sizes after = d.padding_end.empty() ? before : per_axis(d.padding_end, rank, 0, "padding_end");
  const Sizes extra = per_axis(d.output_padding, rank, 0, "output_padding");
  const Sizes upsample = per_axis(d.upsample, rank, 1, "upsample");
  for (size_t i = 0; i < rank; ++i) {
    if (upsample[i] < 1 || upsample[i] > kMaxUpsampling)
      fail_input("upsample is {}, but must be from 1 to {}", show(d.upsample), kMaxUpsampling);
    SpatialAxis axis{.input = d.src.sizes[2 + i] * upsample[i],
                     .taps = d.weights.sizes[d.weights.sizes.size() - rank + i],
                     .stride = stride[i],
                     .dilation = dilation[i],
                     .pad = before[i],
                     .upsample = upsample[i]};
    // A transposed result's size is ambiguous by this much.
    const int64_t slack = d.transposed ? std::max({axis.stride, axis.dilation, int64_t{1}}) : 1;
    if (extra[i] != 0 && !d.transposed) fail_input("output_padding is only for transposed convolution");
    if (extra[i] < 0 || extra[i] >= slack) {
      fail_input("output_padding is {}, but must be at least 0 and smaller than the stride or the dilation",
                 show(d.output_padding));
    }
    if (after[i] < -kMaxStep) fail_input("padding is {}, but the limit is {}", after[i], -kMaxStep);
    axis.output =
        output_size(axis, after[i] - std::min(extra[i], kMaxStep), d.transposed, axis_letter(i, rank));
    if (d.output_padding.empty() && d.dst.sizes.size() == rank + 2) {
      const int64_t wanted = d.dst.sizes[2 + i];
      if (wanted > axis.output && wanted - axis.output < slack) axis.output = wanted;
    }
    problem.axes.push_back(axis);
  }
}

// dst keeps src's order of channels and pixels, as frameworks expect.
std::string following_tag(const Tensor& src) {
  if (src.strides.empty()) return src.tag;
  return src.strides[1] == 1 && src.sizes[1] > 1 ? "axb" : "abx";
}

TensorFormat resolve_operand(const Tensor& operand, Scalar automatic_type, std::string_view field,
                             Problem& problem) {
  const Sizes full = dst_sizes(problem);
  const Sizes& sizes = operand.sizes.empty() ? full : operand.sizes;
  if (operand.tag == "any") fail_input("{} has the tag 'any', which is only for src, weights and dst", field);
  check_sizes(sizes, field);
  const FormatSpec spec = spec_of(operand, sizes.size(), automatic_type, field);
  if (!operand.sizes.empty() || has_format(operand)) return operand_format(spec, sizes, full, field);
  problem.dst.any = false;  // the two must stay alike
  return {spec.type, problem.dst.layout};
}

void resolve_post_ops(const Description& d, Problem& problem) {
  if (d.post_ops.size() > kMaxPostOps) {
    fail_input("post_ops has {} items, but the limit is {}", d.post_ops.size(), kMaxPostOps);
  }
  for (const FusedOp& given : d.post_ops) {
    const std::string field = format("post_ops[{}]", problem.attributes.post_ops.size());
    PostOp op{given.kind, given.alpha, given.beta};
    if (op.kind > PostOpKind::Prelu)
      fail_input("{} has the unknown kind {}", field, static_cast<int>(op.kind));
    if (op.kind >= PostOpKind::Add) {
      const Scalar type = op.kind == PostOpKind::Prelu ? Scalar::F32 : problem.dst.type;
      op.operand = resolve_operand(given.operand, type, field + ".operand", problem);
    }
    if (op.kind == PostOpKind::Select) {
      op.condition = resolve_operand(given.condition, Scalar::S8, field + ".condition", problem);
    }
    problem.attributes.post_ops.push_back(std::move(op));
  }
  // Last, since an operand may have pinned dst's format.
  for (size_t i = 0; i < d.post_ops.size(); ++i) {
    PostOp& op = problem.attributes.post_ops[i];
    if (op.kind != PostOpKind::Sum) continue;
    op.operand = problem.dst;
    op.operand->type = scalar_of(d.post_ops[i].operand.type, problem.dst.type, "the sum's operand");
  }
}

std::optional<Quantity> resolve_quantity(const std::optional<Quantization>& given, Scalar automatic_type) {
  if (!given) return std::nullopt;
  return Quantity{scalar_of(given->type, automatic_type, "a scale or zero point"), given->per_channel};
}

// Of a tensor whose role is not known, so that its tag may have a group dimension.
TensorFormat lone_format(const FormatSpec& spec, const Sizes& sizes, std::string_view field) {
  if (spec.tag.empty()) return tensor_format(spec, sizes, field);
  if (is_winograd_tag(spec.tag))
    return in_context([&] { return field; }, [&] { return winograd_format(spec, sizes); });
  return {spec.type, in_context([&] { return field; }, [&] { return tag_layout(spec.tag, sizes); })};
}

// A map is described by the depthwise layer that it is.
Description with_weights_of_map(Description d) {
  if (!d.weights.sizes.empty() || d.groups != 1)
    fail_input("map is set, so there are no weights and no groups");
  d.weights = {d.src.type, Sizes(d.src.sizes.size(), 1), "any"};
  if (d.src.sizes.size() > 1) d.groups = d.weights.sizes[0] = d.src.sizes[1];
  d.map = false;
  return d;
}

}  // namespace

Problem resolve_geometry(const Description& d) {
  if (d.map) return resolve_geometry(with_weights_of_map(d));
  check_sizes(d.src.sizes, "src");
  check_sizes(d.weights.sizes, "weights");
  if (d.src.sizes.size() < 3 || d.src.sizes.size() > 5) {
    fail_input("src has sizes {}, but needs batch, channels and 1 to 3 spatial axes", show(d.src.sizes));
  }
  Problem problem{.direction = d.direction, .transposed = d.transposed, .batch = d.src.sizes[0]};
  problem.padding_mode = d.padding_mode;
  resolve_channels(d, problem);
  resolve_axes(d, problem);
  validate_geometry(problem);
  if (!d.dst.sizes.empty() && d.dst.sizes != dst_sizes(problem)) {
    fail_input("dst has sizes {}, but src, weights, stride, padding and dilation give {}", show(d.dst.sizes),
               show(dst_sizes(problem)));
  }
  if (d.bias && !d.bias->sizes.empty() && d.bias->sizes != Sizes{problem.out_channels}) {
    fail_input("bias has sizes {}, but needs one value for each of the {} output channels",
               show(d.bias->sizes), problem.out_channels);
  }
  return problem;
}

Problem resolve(const Description& given) {
  std::optional<Description> as_layer;
  const Description& d = given.map ? as_layer.emplace(with_weights_of_map(given)) : given;
  if (d.direction > Direction::BackwardWeights || d.math > MathMode::Any || d.algorithm > Algorithm::Auto ||
      d.padding_mode > PaddingMode::Circular) {
    fail_input("direction, math, algorithm or padding_mode holds a value outside its enumeration");
  }
  Problem problem = resolve_geometry(d);
  problem.map = given.map;
  const size_t rank = d.src.sizes.size();
  problem.src = tensor_format(spec_of(d.src, rank, Scalar::F32, "src"), src_sizes(problem), "src");
  const Scalar type = problem.src.type;
  const size_t weights_rank = d.weights.sizes.size();
  problem.weights =
      weights_format(spec_of(d.weights, weights_rank, is_float(type) ? type : Scalar::S8, "weights"),
                     weights_sizes(problem), weights_rank > rank);
  Tensor dst = d.dst;
  if (!has_format(dst)) dst.tag = following_tag(d.src);
  problem.dst = tensor_format(spec_of(dst, rank, type, "dst"), dst_sizes(problem), "dst");
  if (d.bias) {
    const FormatSpec spec = spec_of(*d.bias, 1, bits(type) > 8 ? problem.weights.type : Scalar::F32, "bias");
    problem.bias = tensor_format(spec, Sizes{problem.out_channels}, "bias");
  }
  problem.attributes = {.src_scale = resolve_quantity(d.src_scale, Scalar::F32),
                        .weights_scale = resolve_quantity(d.weights_scale, Scalar::F32),
                        .dst_scale = resolve_quantity(d.dst_scale, Scalar::F32),
                        .src_zero_point = resolve_quantity(d.src_zero_point, Scalar::S32),
                        .weights_zero_point = resolve_quantity(d.weights_zero_point, Scalar::S32),
                        .dst_zero_point = resolve_quantity(d.dst_zero_point, Scalar::S32),
                        .math = d.math,
                        .algorithm = d.algorithm,
                        .deterministic = d.deterministic};
  resolve_post_ops(d, problem);
  resolve_fusion(d, problem);
  problem.alignment = d.alignment;
  validate(problem);
  return problem;
}

Description with_src_sizes(Description d, const Sizes& sizes) {
  if (!d.src.strides.empty() || !d.dst.strides.empty())
    fail_input("src or dst has strides, which do not carry over to other sizes; describe both by tags");
  if (!d.src_segments.tensors.empty() || !d.dst_segments.tensors.empty())
    fail_input(
        "src or dst has segments, whose sizes do not follow from those of the whole; describe it anew");
  if (sizes.size() != d.src.sizes.size()) {
    fail_input("src has sizes {}, but the layer has {} spatial axes", show(sizes), d.src.sizes.size() - 2);
  }
  const Problem given = resolve_geometry(d);
  d.dst.sizes.clear();
  if (d.transposed && d.output_padding.empty()) {
    // dst's sizes may have implied it.
    const Problem least = resolve_geometry(d);
    for (size_t i = 0; i < given.axes.size(); i++)
      d.output_padding.push_back(given.axes[i].output - least.axes[i].output);
  }
  d.src.sizes = sizes;
  return d;
}

Sizing sizing_of(const Description& d, const Problem& problem) {
  const size_t rank = problem.axes.size();
  Sizes after = per_axis(d.padding_end.empty() ? d.padding : d.padding_end, rank, 0, "padding");
  const Sizes extra = per_axis(d.output_padding, rank, 0, "output_padding");
  std::ranges::transform(after, extra, after.begin(), std::minus());
  return Sizing(problem, after);
}

LayerFamily::Pinned pinned_dimensions(const Description& d) {
  LayerFamily::Pinned pinned{};
  const size_t rank = d.src.sizes.size();
  const auto pin = [&](const Tensor& tensor) {
    if (tensor.sizes.empty() && !tensor.strides.empty()) pinned.fill(true);
    for (size_t back = 1; back <= std::min(rank, tensor.sizes.size()); back++) {
      const int64_t size = tensor.sizes[tensor.sizes.size() - back];
      pinned[rank - back] |= size != 1 && size != kSizeOfWhole;
    }
  };
  for (const FusedOp& op : d.post_ops) {
    pin(op.operand);
    pin(op.condition);
  }
  for (const Formula* formula : {&d.src_formula, &d.dst_formula}) {
    std::ranges::for_each(formula->tensors, pin);
    std::ranges::for_each(formula->results, pin);
  }
  return pinned;
}

ReorderProblem resolve_reorder(const Tensor& from, const Tensor& to) {
  const Sizes& to_sizes = to.sizes.empty() ? from.sizes : to.sizes;
  check_sizes(from.sizes, "from");
  check_sizes(to_sizes, "to");
  const FormatSpec from_spec = decided_spec(from, from.sizes.size(), Scalar::F32, "from");
  const FormatSpec to_spec = decided_spec(to, to_sizes.size(), from_spec.type, "to");
  if (from.sizes == to_sizes) {
    return {to_sizes, lone_format(from_spec, to_sizes, "from"), lone_format(to_spec, to_sizes, "to")};
  }
  const bool from_grouped = from.sizes.size() > to_sizes.size();
  const Sizes& grouped = from_grouped ? from.sizes : to_sizes;
  if (grouped.size() < 4 || merge_groups(grouped) != (from_grouped ? to_sizes : from.sizes)) {
    fail_input("from has sizes {} and to has {}, but they must agree", show(from.sizes), show(to_sizes));
  }
  return {grouped, weights_format(from_spec, grouped, from_grouped),
          weights_format(to_spec, grouped, !from_grouped)};
}

size_t Tensor::byte_size() const {
  check_sizes(sizes, "the tensor");
  if (type == automatic) fail_input("the tensor has no type; ask the Convolution for the one that it chose");
  const TensorFormat format =
      lone_format(decided_spec(*this, sizes.size(), Scalar::F32, "the tensor"), sizes, "the tensor");
  return bytes(format.type, format.layout.span());
}

}  // namespace convjit
