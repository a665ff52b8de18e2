// A second convolution, for testing the reference and the checker. Where the reference gathers the terms of
// one element, this walks every (window, tap) pair once and scatters its product.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "layout/tag.h"
#include "problem/arguments.h"
#include "support/elements.h"

namespace convjit {

inline void for_each_point(const Point& sizes, const std::function<void(const Point&)>& use) {
  const Layout order = tag_layout(sizes.size() == 1 ? "a" : "abx", sizes);
  for (int64_t i = 0; i < order.span(); ++i) use(order.point(i, static_cast<int>(sizes.size())));
}

// The sums of the main result, by offset. `skip` may drop a term, given its points in src and the weights.
template <class Number>
std::vector<Number> naive_sums(const Problem& problem, std::span<void* const> tensors,
                               const std::function<bool(const Point&, const Point&)>& skip = {}) {
  const int result = result_argument(problem);
  const TensorFormat& format = result == argument::kDst   ? problem.dst
                               : result == argument::kSrc ? problem.src
                                                          : problem.weights;
  std::vector<Number> sums(format.layout.span());
  const auto zero_point = [&](int index, const std::optional<Quantity>& quantity, int64_t channel) {
    return quantity ? load_element(quantity->type, tensors[index], quantity->per_channel ? channel : 0) : 0;
  };
  const Point filter = weights_sizes(problem);
  Point windows = problem.transposed ? src_sizes(problem) : dst_sizes(problem);
  windows[1] = 1;
  for_each_point(windows, [&](const Point& window) {
    for_each_point(filter, [&](const Point& weight) {
      Point slid = window;
      for (size_t i = 0; i < problem.axes.size(); ++i) {
        const SpatialAxis& axis = problem.axes[i];
        slid[2 + i] = window[2 + i] * axis.stride - axis.pad + weight[3 + i] * axis.dilation;
        if (slid[2 + i] < 0 || slid[2 + i] >= (problem.transposed ? axis.output : axis.input)) return;
      }
      Point src = problem.transposed ? window : slid;
      Point dst = problem.transposed ? slid : window;
      src[1] = weight[0] * filter[2] + weight[2];
      dst[1] = weight[0] * filter[1] + weight[1];
      if (skip && skip(src, weight)) return;
      Number product = 1;
      int64_t target = 0;
      const auto take = [&](int index, const TensorFormat& tensor, const Point& point, double zero) {
        if (index == result) {
          target = tensor.layout.offset(point);
        } else {
          product *= static_cast<Number>(
              load_element(tensor.type, tensors[index], tensor.layout.offset(point)) - zero);
        }
      };
      const Attributes& attributes = problem.attributes;
      take(argument::kSrc, problem.src, src,
           zero_point(argument::kSrcZeroPoint, attributes.src_zero_point, src[1]));
      take(argument::kWeights, problem.weights, weight,
           zero_point(argument::kWeightsZeroPoint, attributes.weights_zero_point, dst[1]));
      take(argument::kDst, problem.dst, dst, 0);
      sums[target] += product;
    });
  });
  return sums;
}

}  // namespace convjit
