#include "reference/oracle.h"

#include <cmath>

#include "layout/tag.h"
#include "problem/arguments.h"
#include "problem/fusion.h"
#include "support/arithmetic.h"
#include "support/elements.h"
#include "support/parallel.h"

namespace convjit::reference {
namespace {

// The pixel of src at a position of the axis with its margins.
int64_t pixel_at(const Problem& problem, const SpatialAxis& axis, int64_t position) {
  const int64_t last = axis.input - 1;
  int64_t index = position - margins_of(problem, axis).before;
  if (problem.padding_mode == PaddingMode::Circular) index = floor_mod(index, axis.input);
  if (problem.padding_mode == PaddingMode::Replicate) index = std::clamp<int64_t>(index, 0, last);
  if (problem.padding_mode == PaddingMode::Reflect)
    index = index < 0 ? -index : index > last ? 2 * last - index : index;
  return index / axis.upsample;
}

Problem with_nothing_fused(const Problem& problem) {
  Problem plain = problem;
  for (SpatialAxis& axis : plain.axes) {
    const auto [before, after] = margins_of(problem, axis);
    axis = {
        before + axis.input + after, axis.output, axis.taps, axis.stride, axis.dilation, axis.pad - before};
  }
  plain.padding_mode = PaddingMode::Zeros;
  plain.around = {};
  plain.map = false;
  return plain;
}

}  // namespace

Oracle::Oracle(const Problem& problem, Tensors tensors, SumError sum_error, double expected_terms)
    : problem_(problem),
      plain_(with_nothing_fused(problem)),
      sum_error_(std::move(sum_error)),
      precision_(!sum_error_                                ? Precision::Exact
                 : accumulator_type(problem) == Scalar::F64 ? Precision::Double
                                                            : Precision::Single),
      middles_(tensors.begin(), tensors.end()),
      magnitudes_(middles_) {
  for (const Which which : {kSrc, kWeights, kDst}) {
    if (is_computed_input(problem, which) || (which == kWeights && problem.map)) write_out(which, tensors);
  }
  for (size_t i = 0; result_of(problem) == kSrc && remaps_src(problem) && i < problem.axes.size(); i++) {
    std::multimap<int64_t, int64_t>& positions = positions_.emplace_back();
    for (int64_t at = 0; at < plain_.axes[i].input; at++)
      positions.emplace(pixel_at(problem, problem.axes[i], at), at);
  }
  sums_ = std::make_unique<Convolution>(plain_, middles_, expected_terms);
  if (has_radius_) largest_sums_ = std::make_unique<Convolution>(plain_, magnitudes_, expected_terms);
  result_ = std::make_unique<Evaluator>(problem_, result_of(problem), tensors, precision_,
                                        std::bind_front(&Oracle::sum_range, this, result_argument(problem)));
}

void Oracle::write_out(Which which, Tensors tensors) {
  const Scalar stored = format_of(problem_, which).type;
  const Scalar type = accumulator_type(problem_);
  const std::vector<int64_t> sizes = sizes_of(plain_, which);
  const TensorFormat& format =
      format_of(plain_, which) = {type, tag_layout(which == kWeights ? "abxc" : "axb", sizes)};
  const auto copy = [&] { return copies_.emplace_back(bytes(type, format.layout.span())).data(); };
  const bool has_formula = !problem_.around[which].formula.empty();
  std::byte* middles = copy();
  std::byte* magnitudes = has_formula ? copy() : middles;
  middles_[argument::of(which)] = middles;
  magnitudes_[argument::of(which)] = magnitudes;
  has_radius_ = has_radius_ || has_formula;

  const Evaluator formula(problem_, which, tensors, precision_, [&](const Coordinates& at) {
    return Range::of(which == kWeights && problem_.map ? 1 : element_of(problem_, which, tensors, at));
  });
  const auto write = [&](int64_t offset, Coordinates at) {
    for (size_t i = 0; which == kSrc && i < problem_.axes.size(); i++)
      at[2 + i] = pixel_at(problem_, problem_.axes[i], at[2 + i]);
    const Range range = stored_range(formula.output(0, at), stored);
    const bool certain = range.low > range.high || (range.low == range.high && !range.may_be_nan);
    const double middle = certain             ? range.middle()
                          : range.is_finite() ? decode(type, encode(type, range.middle()))
                                              : 0;
    store_element(type, middles, offset, middle);
    if (!has_formula) return;
    // Twice the radius leaves room for the rounding of this sum.
    const double radius = certain             ? 0
                          : range.is_finite() ? 2 * std::max(range.high - middle, middle - range.low)
                                              : HUGE_VAL;
    store_element(type, magnitudes, offset, std::abs(middle) + radius);
  };
  const Runs runs(format.layout, sizes);
  parallel_pieces(runs.count(), 1 + (1 << 14) / runs.length(), [&](int64_t begin, int64_t end) {
    runs.visit(begin, end, [&](const Run& run) {
      Coordinates at = run.start;
      for (int64_t i = 0; i < run.filled; i++, at[run.along.dim] += run.along.step)
        write(run.offset + i * run.along.stride, at);
    });
  });
}

// A pixel of a remapped src gets the gradients of all its positions.
Sum Oracle::add_up(const Convolution& sums, const Coordinates& position) const {
  Sum total;
  Coordinates at = position;
  const auto visit = [&](const auto& self, size_t axis) -> void {
    if (axis < positions_.size()) {
      for (auto [next, end] = positions_[axis].equal_range(position[2 + axis]); next != end; ++next) {
        at[2 + axis] = next->second;
        self(self, axis + 1);
      }
      return;
    }
    const Sum part = sums.sum(result_argument(problem_), at);
    total = {total.value + part.value, total.magnitude + part.magnitude, total.terms + part.terms};
  };
  visit(visit, 0);
  return total;
}

Range Oracle::sum_range(int result, const Coordinates& position) const {
  const auto sum_in = [&](const Convolution& sums) {
    return result == argument::kBias ? sums.sum(result, position) : add_up(sums, position);
  };
  const Sum sum = sum_in(*sums_);
  if (!sum_error_) return Range::of(sum.value);
  const double unsure = has_radius_ ? sum_in(*largest_sums_).magnitude - sum.magnitude : 0;
  // Infinities that meet a factor of uncertain sign, or weights that have been added up, may give either
  // kind.
  if (!std::isfinite(unsure) || (!std::isfinite(sum.value) && upsamples(problem_))) return kAnything;
  Range range = enter(sum.value, sum_error_(sum) + std::abs(unsure), precision_);
  range.may_be_nan =
      range.may_be_nan || (stores_padding_ && result == argument::kWeights &&
                           std::isnan((has_radius_ ? largest_sums_ : sums_)->padding_sum(position)));
  return range;
}

Range Oracle::range(int result, Coordinates position) const {
  if (result == argument::kBias) return sum_range(result, position);
  if (result >= argument::result(0))
    return result_->output(result - argument::result(0) + (stores_result(problem_) ? 1 : 0), position);
  const Which which = result_of(problem_);
  const Surroundings& around = problem_.around[which];
  for (int i = 0; !around.segments.empty() && argument::segment(which, i) < result; i++)
    position[around.axis] += around.segments[i].sizes[around.axis];
  return result_->output(0, position);
}

}  // namespace convjit::reference
