#include "gemm/flat.h"

#include <algorithm>
#include <utility>

#include "gemm/directions.h"

namespace convjit {
namespace {

// Makes the dimensions from `first_axis` on the inner digits of `channel`. Returns whether they lie so.
bool merge_axes(Layout& layout, int channel, int first_axis, int64_t taps) {
  const auto is_plain = [](const Mode& mode) { return mode.step == 1; };
  if (!std::ranges::all_of(layout.modes, is_plain)) return false;
  std::vector<Mode> merged = layout.modes;
  std::erase_if(merged, [&](const Mode& mode) {
    return mode.size == 1 || (mode.dim != channel && mode.dim < first_axis);
  });
  std::ranges::sort(merged, std::greater(), &Mode::dim);
  int64_t size = 1;
  for (const Mode& mode : merged) {
    if (mode.stride != size) return false;
    size *= mode.size;
  }
  if (size != layout.size(channel) * taps) return false;
  std::erase_if(layout.modes, [&](const Mode& mode) { return mode.dim == channel; });
  for (Mode& mode : layout.modes) mode.size = mode.dim < first_axis ? mode.size : 1;
  layout.modes.insert(layout.modes.begin(), {channel, size, 1, 1});
  return true;
}

// Whether anything else reads or computes along the channels or pixels of `wide`, or along the weights.
bool is_surrounded(const Problem& problem, Which wide) {
  const Attributes& given = problem.attributes;
  Attributes bare{.math = given.math, .algorithm = given.algorithm, .deterministic = given.deterministic};
  if (result_of(problem) != wide && result_of(problem) != kWeights) bare.post_ops = given.post_ops;
  return given != bare || (problem.bias && wide == kDst) || problem.around[wide] != Surroundings() ||
         problem.around[kWeights] != Surroundings();
}

}  // namespace

Result<Problem> flattened(Problem problem) {
  const Which wide = wide_of(problem);
  int64_t taps = 1;
  for (SpatialAxis& axis : problem.axes) {
    // At a larger stride, inputs of several sizes give one pixel, and would share a kernel.
    const SpatialAxis whole{.input = problem.transposed ? 1 : axis.taps,
                            .output = problem.transposed ? axis.taps : 1,
                            .taps = axis.taps,
                            .stride = problem.transposed ? axis.stride : 1};
    if (axis != whole) return reject("flat needs a dense filter that covers the image once, with no padding");
    taps *= std::exchange(axis, {}).taps;
  }
  if (taps == 1 || is_surrounded(problem, wide))
    return reject("flat needs several taps, and no other work on the weights or on {}", name(wide));
  if (problem.weights.any || !merge_axes(format_of(problem, wide).layout, 1, kFirstPixel, taps) ||
      !merge_axes(problem.weights.layout, problem.transposed ? 1 : 2, kFirstTap, taps))
    return reject("flat needs {} and the weights to be dense, with a channel's taps side by side",
                  name(wide));
  (problem.transposed ? problem.out_channels : problem.in_channels) *= taps;
  return problem;
}

}  // namespace convjit
