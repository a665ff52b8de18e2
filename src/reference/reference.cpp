#include "reference/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "layout/tag.h"
#include "problem/arguments.h"
#include "support/arithmetic.h"
#include "support/elements.h"
#include "support/parallel.h"

namespace convjit::reference {
namespace {

// Every sum is a nest of up to four loops, each of which steps evenly through both operands.
struct Loop {
  int64_t count = 1;
  int64_t step_a = 0;
  int64_t step_b = 0;
};

struct Cursor {
  Scalar type = Scalar::F32;
  const void* data = nullptr;
  int64_t offset = 0;
};

template <class Number>
void add_products(const Number* a, const Number* b, const Loop& loop, Sum& sum) {
  // Separate partial sums let the compiler use vectors.
  constexpr int kLanes = 4;
  int64_t i = 0;
  if (loop.step_a == 1 && loop.step_b == 1 && loop.count >= 2 * kLanes) {
    double values[kLanes] = {};
    double magnitudes[kLanes] = {};
    for (; i + kLanes <= loop.count; i += kLanes) {
#pragma GCC unroll 4
      for (int lane = 0; lane < kLanes; ++lane) {
        const double product = static_cast<double>(a[i + lane]) * b[i + lane];
        values[lane] += product;
        magnitudes[lane] += std::abs(product);
      }
    }
    sum.value += (values[0] + values[2]) + (values[1] + values[3]);
    sum.magnitude += (magnitudes[0] + magnitudes[2]) + (magnitudes[1] + magnitudes[3]);
  }
  double value = 0;
  double magnitude = 0;
  for (; i < loop.count; ++i) {
    const double product = static_cast<double>(a[i * loop.step_a]) * b[i * loop.step_b];
    value += product;
    magnitude += std::abs(product);
  }
  sum.value += value;
  sum.magnitude += magnitude;
}

void add_decoded_products(const Cursor& a, const Cursor& b, const Loop& loop, Sum& sum) {
  constexpr int64_t kChunk = 128;
  double values_a[kChunk];
  double values_b[kChunk];
  for (int64_t done = 0; done < loop.count; done += kChunk) {
    const int64_t count = std::min(kChunk, loop.count - done);
    load_elements(a.type, a.data, a.offset + done * loop.step_a, loop.step_a, count, values_a);
    load_elements(b.type, b.data, b.offset + done * loop.step_b, loop.step_b, count, values_b);
    add_products(values_a, values_b, {count, 1, 1}, sum);
  }
}

Sum contract(Cursor a, Cursor b, std::array<Loop, 4> loops) {
  Sum sum{.terms = 1};
  for (const Loop& loop : loops) sum.terms *= std::max<int64_t>(loop.count, 0);
  if (sum.terms == 0) return sum;
  // The last loop follows memory, but a very short one spends its time starting.
  if (loops[3].count < 8) std::swap(loops[3], *std::ranges::max_element(loops, {}, &Loop::count));
  const int64_t start_a = a.offset;
  const int64_t start_b = b.offset;
  for (int64_t i = 0; i < loops[0].count; ++i) {
    for (int64_t j = 0; j < loops[1].count; ++j) {
      for (int64_t k = 0; k < loops[2].count; ++k) {
        a.offset = start_a + i * loops[0].step_a + j * loops[1].step_a + k * loops[2].step_a;
        b.offset = start_b + i * loops[0].step_b + j * loops[1].step_b + k * loops[2].step_b;
        if (a.type == Scalar::F32 && b.type == Scalar::F32) {
          add_products(static_cast<const float*>(a.data) + a.offset,
                       static_cast<const float*>(b.data) + b.offset, loops[3], sum);
        } else {
          add_decoded_products(a, b, loops[3], sum);
        }
      }
    }
  }
  return sum;
}

// The values of i in [0, count) for which base + i * step lies in [0, size).
struct Span {
  int64_t first = 0;
  int64_t count = 0;
};

Span inside(int64_t base, int64_t step, int64_t count, int64_t size) {
  const int64_t first = base >= 0 ? 0 : ceil_div(-base, step);
  const int64_t end = base + (count - 1) * step < size ? count : ceil_div(size - base, step);
  return {first, end - first};
}

// The filter slides over src, or over dst when transposed. Each of its windows is one element of the other.
int64_t slid_size(const Problem& problem, const SpatialAxis& axis) {
  return problem.transposed ? axis.output : axis.input;
}
int64_t window_count(const Problem& problem, const SpatialAxis& axis) {
  return problem.transposed ? axis.input : axis.output;
}

bool result_is_windows(const Problem& problem) {
  return (problem.direction == Direction::Forward) != problem.transposed;
}

// An input's zero points, one per channel or a single one.
std::vector<double> zero_points(const std::optional<Quantity>& quantity, const void* data, int64_t channels) {
  if (!quantity) return {};
  std::vector<double> values(quantity->per_channel ? channels : 1);
  load_elements(quantity->type, data, 0, 1, std::ssize(values), values.data());
  return values;
}

}  // namespace

// An input with plain strides and its zero point subtracted: the caller's memory, or a decoded copy in the
// order `copy_tag`.
class Convolution::Operand {
 public:
  Operand(const TensorFormat& format, const std::vector<int64_t>& sizes, const void* data,
          const std::vector<double>& zero_points, bool is_weights, std::string_view copy_tag,
          bool prefer_copy)
      : type_(format.type), data_(data) {
    const int rank = static_cast<int>(sizes.size());
    auto strides = layout_strides(format.layout, rank);
    if (!strides || prefer_copy || !zero_points.empty()) {
      const Layout order = tag_layout(copy_tag, sizes);
      strides = layout_strides(order, rank);
      std::ranges::copy(*strides, strides_.begin());
      const bool wide = type_ == Scalar::F64 ||
                        std::ranges::any_of(zero_points, [](double z) { return std::abs(z) > 1e6; });
      type_ = wide ? Scalar::F64 : Scalar::F32;
      doubles_.resize(wide ? order.span() : 0);
      floats_.resize(wide ? 0 : order.span());
      data_ = wide ? static_cast<const void*>(doubles_.data()) : floats_.data();
      decode_from(format, sizes, data, zero_points, is_weights);
    }
    std::ranges::copy(*strides, strides_.begin());
  }

  int64_t stride(size_t dim) const { return strides_[dim]; }

  Cursor at(const Coordinates& position) const {
    return {type_, data_, std::inner_product(position.begin(), position.end(), strides_.begin(), int64_t{0})};
  }

 private:
  void decode_from(const TensorFormat& format, const std::vector<int64_t>& sizes, const void* data,
                   const std::vector<double>& zero_points, bool is_weights) {
    const Runs runs(format.layout, sizes);
    with_element_reader(format.type, data, [&](auto read) {
      const auto decode_run = [&](const Run& run) {
        Coordinates position = run.start;
        int64_t offset = at(position).offset;
        for (int64_t i = 0; i < run.filled; ++i) {
          double value = read(run.offset + i * run.along.stride);
          if (!zero_points.empty()) {
            const int64_t channel = position[1] + (is_weights ? position[0] * sizes[1] : 0);
            value -= zero_points[zero_points.size() == 1 ? 0 : channel];
          }
          if (type_ == Scalar::F64) {
            doubles_[offset] = value;
          } else {
            floats_[offset] = static_cast<float>(value);
          }
          position[run.along.dim] += run.along.step;
          offset += run.along.step * strides_[run.along.dim];
        }
      };
      parallel_pieces(runs.count(), (1 << 18) / (runs.length() + 8),
                      [&](int64_t begin, int64_t end) { runs.visit(begin, end, decode_run); });
    });
  }

  Scalar type_;
  const void* data_;
  Coordinates strides_{};
  std::vector<float> floats_;
  std::vector<double> doubles_;  // where floats would round
};

int64_t longest_sum(const Problem& problem) {
  if (problem.direction == Direction::BackwardWeights) {
    int64_t terms = problem.batch;
    for (const SpatialAxis& axis : problem.axes) terms *= window_count(problem, axis);
    return terms;
  }
  int64_t terms =
      (problem.direction == Direction::Forward ? problem.in_channels : problem.out_channels) / problem.groups;
  for (const SpatialAxis& axis : problem.axes) {
    const int64_t period =
        result_is_windows(problem) ? 1 : axis.stride / std::gcd(axis.stride, axis.dilation);
    terms *= ceil_div(axis.taps, period) * (problem.direction == Direction::BackwardData ? axis.upsample : 1);
  }
  return terms;
}

Convolution::Convolution(const Problem& problem, std::span<const void* const> tensors, double expected_terms)
    : problem_(problem) {
  constexpr double kMostCopiedElements = 1 << 28;
  double elements = 0;
  for (const Argument& tensor : list_arguments(problem)) {
    if (!tensor.written) elements += static_cast<double>(tensor.elements());
  }
  // Without a copy, each term of a weight gradient in channels-last tensors is a cache miss.
  const double reads_to_pay = problem.direction == Direction::BackwardWeights ? 0.25 : 2;
  const bool copy = elements <= kMostCopiedElements && expected_terms >= reads_to_pay * elements;

  // The copies put innermost what the sum's last loop runs over.
  const Attributes& attributes = problem.attributes;
  const bool forward = problem.direction == Direction::Forward;
  const std::string_view activations = problem.direction == Direction::BackwardWeights ? "abx" : "axb";
  const auto points = [&](const std::optional<Quantity>& quantity, int index, int64_t channels) {
    return zero_points(quantity, quantity ? tensors[index] : nullptr, channels);
  };
  if (problem.direction != Direction::BackwardData) {
    src_ = std::make_unique<Operand>(
        problem.src, src_sizes(problem), tensors[argument::kSrc],
        points(attributes.src_zero_point, argument::kSrcZeroPoint, problem.in_channels), false, activations,
        copy);
  }
  if (problem.direction != Direction::BackwardWeights) {
    weights_ = std::make_unique<Operand>(
        problem.weights, weights_sizes(problem), tensors[argument::kWeights],
        points(attributes.weights_zero_point, argument::kWeightsZeroPoint, problem.out_channels), true,
        forward ? "abxc" : "acxb", copy);
  }
  if (!forward) {
    dst_ = std::make_unique<Operand>(problem.dst, dst_sizes(problem), tensors[argument::kDst],
                                     std::vector<double>(), false, activations, copy);
  }
}

Convolution::~Convolution() = default;

Sum Convolution::sum(int result, const Coordinates& position) const {
  if (result == argument::kBias) return bias_sum(position[0]);
  return result == argument::kWeights ? weights_sum(position) : activation_sum(position);
}

Sum Convolution::activation_sum(const Coordinates& position) const {
  const bool forward = problem_.direction == Direction::Forward;
  const Operand& input = forward ? *src_ : *dst_;
  const int64_t own_channels = (forward ? problem_.out_channels : problem_.in_channels) / problem_.groups;
  const int64_t summed_channels = (forward ? problem_.in_channels : problem_.out_channels) / problem_.groups;
  const int64_t group = position[1] / own_channels;
  Coordinates input_start{position[0], group * summed_channels};
  Coordinates weights_start{group};
  weights_start[forward ? 1 : 2] = position[1] % own_channels;

  std::array<Loop, 4> loops;
  loops[3] = {summed_channels, input.stride(1), weights_->stride(forward ? 2 : 1)};
  for (size_t i = 0; i < problem_.axes.size(); ++i) {
    const SpatialAxis& axis = problem_.axes[i];
    if (result_is_windows(problem_)) {
      // Tap k reads window * stride - pad + k * dilation.
      const int64_t base = position[2 + i] * axis.stride - axis.pad;
      const Span taps = inside(base, axis.dilation, axis.taps, slid_size(problem_, axis));
      if (taps.count <= 0) return {};
      input_start[2 + i] = base + taps.first * axis.dilation;
      weights_start[3 + i] = taps.first;
      loops[i] = {taps.count, taps.count > 1 ? axis.dilation * input.stride(2 + i) : 0,
                  weights_->stride(3 + i)};
      continue;
    }
    // Tap k counts if position + pad - k * dilation is a window's start, a multiple of the stride.
    const int64_t reach = position[2 + i] + axis.pad;
    const int64_t last_start = (window_count(problem_, axis) - 1) * axis.stride;
    const Span taps = inside(last_start - reach, axis.dilation, axis.taps, last_start + 1);
    const int64_t end = taps.first + taps.count;
    int64_t tap = taps.first;
    while (tap < end && (reach - tap * axis.dilation) % axis.stride != 0) ++tap;
    if (tap >= end) return {};
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    input_start[2 + i] = (reach - tap * axis.dilation) / axis.stride;
    weights_start[3 + i] = tap;
    if (const int64_t count = ceil_div(end - tap, axis.stride / common); count > 1) {
      loops[i] = {count, -axis.dilation / common * input.stride(2 + i),
                  axis.stride / common * weights_->stride(3 + i)};
    }
  }
  return contract(input.at(input_start), weights_->at(weights_start), loops);
}

Sum Convolution::weights_sum(const Coordinates& position) const {
  Coordinates src_start{0, position[0] * (problem_.in_channels / problem_.groups) + position[2]};
  Coordinates dst_start{0, position[0] * (problem_.out_channels / problem_.groups) + position[1]};
  const Operand& slid = problem_.transposed ? *dst_ : *src_;
  const Operand& windows = problem_.transposed ? *src_ : *dst_;
  Coordinates& slid_start = problem_.transposed ? dst_start : src_start;
  Coordinates& windows_start = problem_.transposed ? src_start : dst_start;

  std::array<Loop, 4> loops;
  loops[0] = {problem_.batch, slid.stride(0), windows.stride(0)};
  const size_t rank = problem_.axes.size();
  for (size_t i = 0; i < rank; ++i) {
    const SpatialAxis& axis = problem_.axes[i];
    const int64_t base = position[3 + i] * axis.dilation - axis.pad;
    const Span used = inside(base, axis.stride, window_count(problem_, axis), slid_size(problem_, axis));
    if (used.count <= 0) return {};
    slid_start[2 + i] = base + used.first * axis.stride;
    windows_start[2 + i] = used.first;
    loops[4 - rank + i] = {used.count, used.count > 1 ? axis.stride * slid.stride(2 + i) : 0,
                           windows.stride(2 + i)};
  }
  return contract(slid.at(slid_start), windows.at(windows_start), loops);
}

double Convolution::padding_sum(const Coordinates& position) const {
  static constexpr float kZero = 0;
  const Operand& windows = problem_.transposed ? *src_ : *dst_;
  const int64_t channels =
      (problem_.transposed ? problem_.in_channels : problem_.out_channels) / problem_.groups;
  const int64_t channel = position[0] * channels + position[problem_.transposed ? 2 : 1];
  const size_t rank = problem_.axes.size();
  std::array<Loop, 4> all;
  all[0] = {problem_.batch, windows.stride(0), 0};
  for (size_t i = 0; i < rank; ++i)
    all[4 - rank + i] = {window_count(problem_, problem_.axes[i]), windows.stride(2 + i), 0};
  double total = 0;
  for (size_t i = 0; i < rank; ++i) {
    const SpatialAxis& axis = problem_.axes[i];
    const int64_t count = window_count(problem_, axis);
    const Span used =
        inside(position[3 + i] * axis.dilation - axis.pad, axis.stride, count, slid_size(problem_, axis));
    const int64_t first = std::min(used.first, count);
    const int64_t end = first + std::max<int64_t>(used.count, 0);
    for (const Span& padded : {Span{0, first}, Span{end, count - end}}) {
      Coordinates start{0, channel};
      start[2 + i] = padded.first;
      std::array<Loop, 4> loops = all;
      loops[4 - rank + i].count = padded.count;
      total += contract(windows.at(start), {Scalar::F32, &kZero}, loops).value;
    }
  }
  return total;
}

Sum Convolution::bias_sum(int64_t channel) const {
  static constexpr float kOne = 1;
  std::array<Loop, 4> loops;
  loops[0] = {problem_.batch, dst_->stride(0), 0};
  const size_t rank = problem_.axes.size();
  for (size_t i = 0; i < rank; ++i) loops[4 - rank + i] = {problem_.axes[i].output, dst_->stride(2 + i), 0};
  return contract(dst_->at({0, channel}), {Scalar::F32, &kOne}, loops);
}

}  // namespace convjit::reference
