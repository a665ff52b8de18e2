#include "problem/arguments.h"

#include <algorithm>

#include "layout/tag.h"
#include "problem/fusion.h"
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
  const int result = result_argument(problem);
  const auto add = [&](int index, std::string name, const TensorFormat& format, std::vector<int64_t> sizes) {
    const bool written = whole_argument(index) == result || index >= argument::result(0) ||
                         (index == argument::kBias && problem.direction == Direction::BackwardWeights);
    list.push_back({index, std::move(name), format, std::move(sizes), written, !written});
  };
  const auto add_whole = [&](Which which) {
    const bool absent =
        which == result_of(problem) ? !stores_result(problem) : which == kWeights && problem.map;
    if (absent || !problem.around[which].segments.empty()) return;
    const TensorFormat& format = format_of(problem, which);
    add(argument::of(which), std::string(name(which)), format,
        stored_sizes(format, sizes_of(problem, which)));
  };
  add_whole(kSrc);
  add_whole(kWeights);
  if (problem.bias) add(argument::kBias, "bias", *problem.bias, {problem.out_channels});
  add_whole(kDst);
  if (std::ranges::count(attributes.post_ops, PostOpKind::Sum, &PostOp::kind) > 0) list.back().read = true;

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

  const auto add_all = [&](const std::vector<ShapedTensor>& tensors, int first, std::string_view owner,
                           const char* kind) {
    for (int i = 0; i < std::ssize(tensors); i++)
      add(first + i, format("{}{}{}", owner, kind, i), tensors[i].format, tensors[i].sizes);
  };
  for (const Which which : {kSrc, kWeights, kDst})
    add_all(problem.around[which].tensors, argument::formula_tensor(which, 0), name(which), " formula's t");
  for (const Which which : {kSrc, kDst})
    add_all(problem.around[which].segments, argument::segment(which, 0), name(which), " segment ");
  add_all(problem.around[result_of(problem)].results, argument::result(0), "", "result ");
  return list;
}

std::vector<int64_t> operand_sizes(const Problem& problem, const TensorFormat& operand) {
  std::vector<int64_t> sizes = dst_sizes(problem);
  for (int dim = 0; dim < std::ssize(sizes); ++dim) {
    if (operand.layout.size(dim) == 1) sizes[dim] = 1;
  }
  return sizes;
}

int result_argument(const Problem& problem) { return argument::of(result_of(problem)); }

int whole_argument(int index) {
  if (index < argument::segment(kSrc, 0) || index >= argument::result(0)) return index;
  return index < argument::segment(kDst, 0) ? argument::kSrc : argument::kDst;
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
