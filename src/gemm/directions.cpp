#include "gemm/directions.h"

#include <algorithm>
#include <numeric>

#include "gemm/subsample.h"
#include "problem/validate.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

// Phases may overhang a result by this many pixels along an axis however small it is, so that the sizes of an
// ordinary layer all share their dimensions.
constexpr int64_t kFreeOverhang = 8;

// The indices along one spatial axis.
struct AxisIndices {
  Expr wide;
  Expr tap;
  Expr narrow;
};

class Indexer {
 public:
  Indexer(const Problem& problem, const SizeRule& rule, GradientAt gradient)
      : problem_(problem),
        exact_(rule.exact),
        buckets_(buckets_of(problem, LayerSizes(problem), rule)),
        wide_(wide_of(problem)),
        narrow_(narrow_of(problem)),
        result_(result_of(problem)),
        gradient_(gradient) {}

  Indexing index(int64_t pack) && {
    out_.operands = result_ == kWeights ? std::array{wide_, narrow_, kWeights}
                                        : std::array{result_ == kSrc ? kDst : kSrc, kWeights, result_};
    add_channels(pack);
    for (size_t i = 0; i < problem_.axes.size(); i++) {
      add_axis(problem_.axes[i], std::string(1, "dhw"[3 - problem_.axes.size() + i]));
    }
    return std::move(out_);
  }

 private:
  Role pixel_role() const { return result_ == kWeights ? Role::K : Role::M; }
  Role tap_role() const { return result_ == kWeights ? Role::M : Role::K; }
  Role channel_role(Which tensor) const {
    if (result_ == kWeights) return tensor == wide_ ? Role::M : Role::N;
    return tensor == result_ ? Role::N : Role::K;
  }

  void add_channels(int64_t pack) {
    const int64_t in = problem_.in_channels / problem_.groups;
    const int64_t out = problem_.out_channels / problem_.groups;
    const Expr batch = make_size("batch", problem_.batch, exact_, buckets_.batch);
    const Expr g =
        add_dim_unless_one(out_.dims, "g", Role::Batch, Kind::Group, ceil_div(problem_.groups, pack));
    const Expr n = add_dim_unless_one(out_.dims, "n", pixel_role(), Kind::Sample, batch);
    const Expr oc = add_dim(out_.dims, kOutputChannels, channel_role(kDst), Kind::Channel, out * pack);
    const Expr ic = add_dim(out_.dims, "ic", channel_role(kSrc), Kind::Channel, in * pack);
    out_.sizes = {
        {{batch, problem_.in_channels}, {problem_.groups, out, in}, {batch, problem_.out_channels}}};
    out_.indices = {{{n, g * (in * pack) + ic}, {g, oc, ic}, {n, g * (out * pack) + oc}}};
    // Off the diagonal, the weights' input channel is out of range.
    if (pack > 1) out_.indices[kWeights] = {g * pack + oc / out, oc % out, ic - oc / out * in};
  }

  // The sizes of src, as it is stored, and of dst.
  std::array<Expr, 2> make_sizes(const SpatialAxis& axis, const std::string& name) const {
    const size_t number = out_.remaps.size();
    const int64_t stored = axis.input / axis.upsample;
    const Expr input = make_size("in_" + name, stored, exact_, buckets_.src[number]);
    if (axis.output == stored) return {input, input};
    return {input, make_size("out_" + name, axis.output, exact_, buckets_.dst[number])};
  }

  void add_axis(SpatialAxis axis, const std::string& name) {
    const auto [stored, output] = make_sizes(axis, name);
    const Remap& remap = out_.remaps.emplace_back(
        Remap{problem_.padding_mode, margins_of(problem_, axis), axis.upsample, stored});
    out_.sizes[kSrc].push_back(stored);
    out_.sizes[kWeights].push_back(axis.taps);
    out_.sizes[kDst].push_back(output);
    seen_[kSrc] = remap.seen_size();
    seen_[kDst] = output;
    axis.input += remap.margins.before + remap.margins.after;
    axis.pad -= remap.margins.before;
    const AxisIndices indices = gradient_ == GradientAt::Pixels && !remap.is_identity()
                                    ? sum_positions(axis, name, remap)
                                    : index_axis(axis, name);
    out_.indices[wide_].push_back(indices.wide);
    out_.indices[kWeights].push_back(indices.tap);
    out_.indices[narrow_].push_back(indices.narrow);
  }

  AxisIndices sum_positions(const SpatialAxis& axis, const std::string& name, const Remap& remap) {
    const Expr pixel = add_dim(out_.dims, name, Role::M, Kind::Pixel, remap.stored_size);
    const Expr position = remap.positions_of(pixel, name, out_.dims, out_.input_masks);
    AxisIndices indices =
        problem_.transposed ? gather_at(position, axis, name) : scatter_sparse_at(position, axis, name);
    (problem_.transposed ? indices.narrow : indices.wide) = pixel;
    return indices;
  }

  int64_t wide_size(const SpatialAxis& axis) const { return problem_.transposed ? axis.output : axis.input; }

  AxisIndices index_axis(const SpatialAxis& axis, const std::string& name) {
    if (result_ != wide_ || (gradient_ == GradientAt::Reached && skips_pixels(axis)))
      return gather(axis, name);
    const int64_t narrow_size = problem_.transposed ? axis.input : axis.output;
    if (narrow_size == 1 && axis.dilation == 1 && axis.pad >= 0 && axis.stride < axis.taps - 2 * axis.pad)
      return scatter_one(axis, name);
    if (axis.stride == 1 || axis.dilation == 1 || axis.taps == 1) return scatter(axis, name);
    // The phases of a dilated filter overhang the result by this much, which may cost more than they save.
    const int64_t overhang = std::lcm(axis.stride, axis.dilation);
    return overhang > kFreeOverhang && overhang / axis.taps > wide_size(axis) ? scatter_sparse(axis, name)
                                                                              : scatter_dilated(axis, name);
  }

  AxisIndices gather(const SpatialAxis& axis, const std::string& name) {
    return gather_at(add_dim(out_.dims, name, pixel_role(), Kind::Pixel, seen_[narrow_]), axis, name);
  }

  AxisIndices gather_at(const Expr& pixel, const SpatialAxis& axis, const std::string& name) {
    const Expr tap = add_dim_unless_one(out_.dims, "k" + name, tap_role(), Kind::Tap, axis.taps);
    return {pixel * axis.stride + tap * axis.dilation - axis.pad, tap, pixel};
  }

  // Pixel j*stride + phase meets narrow pixel j + shift through tap phase + pad - shift*stride. The tap
  // dimension counts the shifts, so the filter is walked backwards.
  AxisIndices scatter(const SpatialAxis& axis, const std::string& name) {
    const Expr pixel = add_dim(out_.dims, name, Role::M, Kind::Pixel, ceil_div(seen_[wide_], axis.stride));
    if (axis.stride == 1) {
      const Expr tap =
          axis.taps - 1 - add_dim_unless_one(out_.dims, "k" + name, Role::K, Kind::Tap, axis.taps);
      return {pixel, tap, pixel + axis.pad - tap * axis.dilation};
    }
    // A result that is shorter than the stride has only its own pixels for phases, and j is 0.
    const int64_t phases = axis.stride > kFreeOverhang ? std::min(axis.stride, wide_size(axis)) : axis.stride;
    const int64_t first = ceil_div(axis.pad - axis.taps + 1, axis.stride);
    const int64_t last = std::max(first, floor_div(phases - 1 + axis.pad, axis.stride));
    const Expr shift = add_dim(out_.dims, "k" + name, Role::K, Kind::Tap, last - first + 1) + first;
    const Expr phase = add_dim(out_.dims, "f" + name, Role::N, Kind::Phase, phases);
    out_.ragged_weights_dims.push_back(static_cast<int>(out_.indices[kWeights].size()));
    return {pixel * phases + phase, phase + axis.pad - shift * axis.stride, pixel + shift};
  }

  // With one narrow pixel the stride means nothing, and each tap is a phase: it alone meets its wide pixel.
  AxisIndices scatter_one(const SpatialAxis& axis, const std::string& name) {
    const int64_t phases = axis.taps - axis.pad;
    const Expr count = evaluate(seen_[wide_] <= phases) != 0 ? 1 : ceil_div(seen_[wide_], phases);
    const Expr pixel = add_dim(out_.dims, name, Role::M, Kind::Pixel, count);
    const Expr phase = add_dim(out_.dims, "f" + name, Role::N, Kind::Phase, phases);
    return {pixel * phases + phase, phase + axis.pad, pixel};
  }

  // There are no phases: every pixel tries every tap, and reads as padding where it falls between two narrow
  // pixels.
  AxisIndices scatter_sparse(const SpatialAxis& axis, const std::string& name) {
    return scatter_sparse_at(add_dim(out_.dims, name, Role::M, Kind::Pixel, seen_[wide_]), axis, name);
  }

  AxisIndices scatter_sparse_at(const Expr& pixel, const SpatialAxis& axis, const std::string& name) {
    const Expr turn = add_dim(out_.dims, "k" + name, Role::K, Kind::Tap, axis.taps);
    // Whole strides are taken out of the start, since only what is not negative can be divided.
    const int64_t start = axis.pad - (axis.taps - 1) * axis.dilation;
    const Expr place = pixel + turn * axis.dilation + floor_mod(start, axis.stride);
    const Expr hit = 1 - min(place % axis.stride, 1);
    return {pixel, axis.taps - 1 - turn, (place / axis.stride + floor_div(start, axis.stride) + 1) * hit - 1};
  }

  // With c = gcd(stride, dilation), taps stride/c apart share a phase, and only every c-th pixel has any.
  AxisIndices scatter_dilated(const SpatialAxis& axis, const std::string& name) {
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    const int64_t period = axis.stride / common;
    const int64_t first = ceil_div(axis.pad - (period - 1) * axis.dilation - (common - 1), axis.stride);
    const Expr count = (seen_[wide_] - 1 + axis.pad - first * axis.stride) / axis.stride + 1;
    const Expr pixel = add_dim(out_.dims, name, Role::M, Kind::Pixel, count) + first;
    const int64_t turns = ceil_div(axis.taps, period);
    const Expr turn = add_dim(out_.dims, "k" + name, Role::K, Kind::Tap, turns);
    const Expr phase = add_dim_unless_one(out_.dims, "f" + name, Role::N, Kind::Phase, period);
    const Expr gap = add_dim_unless_one(out_.dims, "z" + name, Role::N, Kind::Phase, common);
    if (common > 1) out_.weights_masks.push_back({gap * turns + turn, turns, 0, Bound::Ragged});
    out_.ragged_weights_dims.push_back(static_cast<int>(out_.indices[kWeights].size()));
    return {pixel * axis.stride + phase * axis.dilation + gap - axis.pad, phase + turn * period,
            pixel - turn * (axis.dilation / common)};
  }

  const Problem& problem_;
  bool exact_;
  Buckets buckets_;
  Which wide_;
  Which narrow_;
  Which result_;
  GradientAt gradient_;
  std::array<Expr, 3> seen_;  // by Which: the sizes along the axis at hand, as the multiplication sees them
  Indexing out_;
};

}  // namespace

Indexing index_problem(const Problem& problem, int64_t pack, const SizeRule& rule, GradientAt gradient) {
  return Indexer(problem, rule, gradient).index(pack);
}

std::optional<int64_t> size_named(std::string_view name, const LayerSizes& sizes) {
  if (name == "batch") return sizes.batch;
  for (size_t i = 0; i < sizes.rank; i++) {
    const SpatialAxis& axis = sizes.padded_axes[i];
    if (!name.ends_with(axis_letter(i, sizes.rank))) continue;
    const std::string_view prefix = name.substr(0, name.size() - 1);
    if (prefix == "in_") return axis.input / axis.upsample;
    if (prefix == "out_") return axis.output;
  }
  return std::nullopt;
}

SymbolicTensor problem_tensor(const Problem& problem, Which which, std::vector<Expr> sizes) {
  return make_tensor(std::string(name(which)), argument::of(which), format_of(problem, which),
                     std::move(sizes), problem.alignment);
}

SymbolicTensor bias_tensor(const Problem& problem) {
  return make_tensor("bias", argument::kBias, problem.bias.value(), {problem.out_channels},
                     problem.alignment);
}

}  // namespace convjit
