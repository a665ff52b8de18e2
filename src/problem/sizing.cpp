#include "problem/sizing.h"

#include <algorithm>

#include "problem/formats.h"
#include "problem/fusion.h"
#include "problem/validate.h"
#include "support/error.h"

namespace convjit {
namespace {

using Sizes = std::vector<int64_t>;

int64_t implied_pad_after(const SpatialAxis& axis, bool transposed) {
  const int64_t extent = (axis.taps - 1) * axis.dilation + 1;
  if (transposed) return (axis.input - 1) * axis.stride + extent - axis.pad - axis.output;
  const int64_t least = (axis.output - 1) * axis.stride + extent - axis.pad - axis.input;
  return least <= axis.pad && axis.pad < least + axis.stride ? axis.pad : least;
}

// Moves tensors that lie beside one whole tensor from its old sizes to its new ones.
struct Refit {
  void operator()(TensorFormat& format, Sizes& sizes) const {
    Sizes grown = sizes;
    for (size_t dim = 0; dim < sizes.size(); dim++) {
      if (sizes[dim] == before[dim] && (sizes[dim] != 1 || sizes == before)) grown[dim] = after[dim];
    }
    if (grown == sizes) return;
    const FormatSpec spec = activation_spec(format, sizes);
    if (!spec.strides.empty())
      fail_input("the strides {} have gaps, which do not carry over to other sizes", join(spec.strides, "x"));
    format = tensor_format(spec, grown, "a tensor");
    sizes = grown;
  }

  void operator()(TensorFormat& format, Sizes&& sizes) const { (*this)(format, sizes); }

  Sizes before, after;
};

}  // namespace

LayerSizes::LayerSizes(const Problem& problem) : batch(problem.batch), rank(problem.axes.size()) {
  std::ranges::copy(problem.axes, padded_axes.begin());
}

Sizing::Sizing(const Problem& problem, std::span<const int64_t> pads_after)
    : given_(problem), transposed_(problem.transposed), channels_(problem.in_channels) {
  for (size_t i = 0; i < given_.rank; i++)
    pads_after_[i] = pads_after.empty() ? implied_pad_after(problem.axes[i], transposed_) : pads_after[i];
}

LayerSizes Sizing::at(std::span<const int64_t> src_sizes) const {
  const auto is_size = [](int64_t size) { return size >= 0 && size <= kMaxElements; };
  if (src_sizes.size() != given_.rank + 2) {
    fail_input("src has sizes ({}), but the layer has {} spatial axes", join(src_sizes, ", "), given_.rank);
  }
  if (src_sizes[1] != channels_)
    fail_input("src has {} channels, but the layer has {}", src_sizes[1], channels_);
  if (!std::ranges::all_of(src_sizes, is_size))
    fail_input("src has sizes ({}), but each must be from 0 to 2^46", join(src_sizes, ", "));
  LayerSizes sizes = given_;
  sizes.batch = src_sizes[0];
  for (size_t i = 0; i < sizes.rank; i++) {
    SpatialAxis& axis = sizes.padded_axes[i];
    axis.input = src_sizes[2 + i] * axis.upsample;
    axis.output = output_size(axis, pads_after_[i], transposed_, axis_letter(i, sizes.rank));
  }
  return sizes;
}

Problem with_src_sizes(const Problem& problem, const Sizes& sizes) {
  const LayerSizes resized = Sizing(problem).at(sizes);
  Problem result = problem;
  result.batch = resized.batch;
  std::ranges::copy(resized.axes(), result.axes.begin());
  validate_geometry(result);
  for (const Which which : {kSrc, kDst}) {
    const Refit refit{sizes_of(problem, which), sizes_of(result, which)};
    Surroundings& around = result.around[which];
    if (!around.segments.empty())
      fail_input("{} has segments, whose sizes do not follow from those of the whole", name(which));
    refit(format_of(result, which), sizes_of(problem, which));
    for (ShapedTensor& tensor : around.tensors) refit(tensor.format, tensor.sizes);
  }
  const Refit refit{dst_sizes(problem), dst_sizes(result)};
  for (PostOp& post_op : result.attributes.post_ops) {
    for (std::optional<TensorFormat>* tensor : {&post_op.operand, &post_op.condition}) {
      if (*tensor) refit(**tensor, operand_sizes(problem, **tensor));
    }
  }
  std::vector<ResultSpec> specs;
  for (const ShapedTensor& further : problem.around[result_of(problem)].results) {
    const FormatSpec spec = shaped_spec(further, result_of(problem));
    specs.push_back({spec.type, spec.strides.empty() ? spec.tag : "", spec.strides});
  }
  resolve_results(result, specs);
  validate(result);
  return result;
}

RangeSizes::RangeSizes(SizeRange range, size_t rank) : range_(std::move(range)) {
  if (range_.step.empty()) range_.step.assign(rank, 1);
  const auto& [least, most, step] = range_;
  const auto refuse = [&](std::string_view rule) {
    fail_input("the range is from ({}) to ({}) in steps of ({}); {}", join(range_.least, ", "),
               join(range_.most, ", "), join(range_.step, ", "), rule);
  };
  if (least.size() != rank || most.size() != rank || step.size() != rank)
    refuse(format("each list needs src's {} dimensions", rank));
  for (size_t dim = 0; dim < rank; dim++) {
    if (least[dim] < 0 || least[dim] > most[dim] || most[dim] > kMaxElements || step[dim] < 1)
      refuse("sizes must rise, from 0 to 2^46 at most, and steps must be positive");
    counts_.push_back((most[dim] - least[dim]) / step[dim] + 1);
    if (counts_.back() > kMost / count_) refuse("the limit is 2^24 sizes, so take longer steps or split it");
    count_ *= counts_.back();
  }
}

void RangeSizes::get(int64_t number, Sizes& sizes) const {
  sizes.resize(counts_.size());
  for (size_t dim = counts_.size(); dim-- > 0; number /= counts_[dim])
    sizes[dim] = range_.least[dim] + number % counts_[dim] * range_.step[dim];
}

}  // namespace convjit
