#include "problem/arguments.h"

#include <algorithm>

#include "layout/tag.h"
#include "problem/winograd.h"
#include "support/elements.h"
#include "support/text.h"

namespace convjit {

int64_t Argument::elements() const {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  return count;
}

int64_t Argument::bytes() const { return convjit::bytes(format.type, format.layout.span()); }

std::vector<Argument> list_arguments(const Problem& problem) {
  const Attributes& attributes = problem.attributes;
  std::vector<Argument> list;
  const auto add = [&](int index, std::string name, const TensorFormat& format, std::vector<int64_t> sizes) {
    const bool written = index == result_argument(problem) ||
                         (index == argument::kBias && problem.direction == Direction::BackwardWeights);
    list.push_back({index, std::move(name), format, std::move(sizes), written, !written});
  };
  add(argument::kSrc, "src", problem.src, src_sizes(problem));
  add(argument::kWeights, "weights", problem.weights, stored_sizes(problem.weights, weights_sizes(problem)));
  if (problem.bias) add(argument::kBias, "bias", *problem.bias, {problem.out_channels});
  add(argument::kDst, "dst", problem.dst, dst_sizes(problem));
  list.back().read |= std::ranges::count(attributes.post_ops, PostOpKind::Sum, &PostOp::kind) > 0;

  const auto add_quantity = [&](int index, const char* name, const std::optional<Quantity>& quantity,
                                int64_t channels) {
    if (!quantity) return;
    const std::vector<int64_t> sizes{quantity->per_channel ? channels : 1};
    add(index, name, {quantity->type, tag_layout("a", sizes)}, sizes);
  };
  add_quantity(argument::kSrcScale, "src scale", attributes.src_scale, problem.in_channels);
  add_quantity(argument::kWeightsScale, "weights scale", attributes.weights_scale, problem.out_channels);
  add_quantity(argument::kDstScale, "dst scale", attributes.dst_scale, problem.out_channels);
  add_quantity(argument::kSrcZeroPoint, "src zero point", attributes.src_zero_point, problem.in_channels);
  add_quantity(argument::kWeightsZeroPoint, "weights zero point", attributes.weights_zero_point,
               problem.out_channels);
  add_quantity(argument::kDstZeroPoint, "dst zero point", attributes.dst_zero_point, problem.out_channels);

  for (int position = 0; position < std::ssize(attributes.post_ops); ++position) {
    const PostOp& post_op = attributes.post_ops[position];
    const auto add_operand = [&](int index, const char* role, const std::optional<TensorFormat>& operand) {
      if (!operand || post_op.kind == PostOpKind::Sum) return;
      add(index, format("post-op {}'s {}", position, role), *operand, operand_sizes(problem, *operand));
    };
    add_operand(argument::post_op_operand(position), "operand", post_op.operand);
    add_operand(argument::post_op_condition(position), "condition", post_op.condition);
  }
  return list;
}

std::vector<int64_t> operand_sizes(const Problem& problem, const TensorFormat& operand) {
  std::vector<int64_t> sizes = dst_sizes(problem);
  for (int dim = 0; dim < std::ssize(sizes); ++dim) {
    if (operand.layout.size(dim) == 1) sizes[dim] = 1;
  }
  return sizes;
}

int result_argument(const Problem& problem) {
  if (problem.direction == Direction::Forward) return argument::kDst;
  return problem.direction == Direction::BackwardData ? argument::kSrc : argument::kWeights;
}

Scalar accumulator_type(const Problem& problem) {
  const Scalar input = problem.direction == Direction::Forward ? problem.src.type : problem.dst.type;
  if (!is_float(input)) return Scalar::S32;
  return input == Scalar::F64 ? Scalar::F64 : Scalar::F32;
}

bool sums_outgrow_32_bits(const Problem& problem) {
  if (accumulator_type(problem) != Scalar::S32) return false;
  const auto largest = [](const TensorFormat& tensor, const std::optional<Quantity>& zero_point) {
    return tensor.type == Scalar::S8 && !zero_point ? 128 : 255;
  };
  const bool forward = problem.direction == Direction::Forward;
  int64_t terms = (forward ? problem.in_channels : problem.out_channels) / problem.groups;
  for (const SpatialAxis& axis : problem.axes) terms *= axis.taps;
  return terms > INT32_MAX / largest(forward ? problem.src : problem.dst, problem.attributes.src_zero_point) /
                     largest(problem.weights, problem.attributes.weights_zero_point);
}

int64_t count_flops(const Problem& problem) {
  int64_t flops = 2 * problem.batch * problem.out_channels * (problem.in_channels / problem.groups);
  for (const SpatialAxis& axis : problem.axes)
    flops *= axis.taps * (problem.transposed ? axis.input : axis.output);
  return flops;
}

int64_t count_bytes(const Problem& problem) {
  // The tensor that the filter slides over is read only under the taps.
  const int slid_over = problem.transposed ? argument::kDst : argument::kSrc;
  const int64_t other_channels =
      (problem.transposed ? problem.in_channels : problem.out_channels) / problem.groups;
  const int64_t under_taps = count_flops(problem) / 2 / other_channels;
  int64_t total = 0;
  for (const Argument& tensor : list_arguments(problem)) {
    int64_t elements = std::min(tensor.elements(), tensor.format.layout.span());
    if (tensor.index == slid_over && !tensor.written) elements = std::min(elements, under_taps);
    total += bytes(tensor.format.type, elements) * (tensor.read && tensor.written ? 2 : 1);
  }
  return total;
}

}  // namespace convjit
