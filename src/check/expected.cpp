#include "check/expected.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <utility>

#include "problem/fusion.h"
#include "support/elements.h"
#include "support/parallel.h"
#include "support/text.h"

namespace convjit {
namespace {

constexpr int64_t kMostFullyChecked = 1 << 24;  // elements, which take 40 bytes each
constexpr int64_t kSampledTerms = 200'000'000;
constexpr int64_t kFewestSamples = 64;
constexpr int64_t kMostSamples = 32'768;
constexpr int64_t kOverflowBytes = int64_t{1} << 31;

int64_t terms_per_element(const Problem& problem) {
  return std::max<int64_t>(reference::longest_sum(problem), 1);
}

// The elements on both sides of each place where a 32-bit byte offset would wrap.
std::vector<Coordinates> around_overflows(const Argument& tensor) {
  std::vector<Coordinates> positions;
  const Runs runs(tensor.format.layout, tensor.sizes);
  for (int64_t byte = kOverflowBytes; byte <= tensor.bytes(); byte += kOverflowBytes) {
    for (const int distance : {-64, -2, -1, 0, 1, 64}) {
      positions.push_back(runs.position_near(byte * 8 / bits(tensor.format.type) + distance));
    }
  }
  return positions;
}

std::vector<Coordinates> choose_samples(const Problem& problem, const Argument& result, int64_t count,
                                        uint64_t seed) {
  const std::vector<int64_t>& sizes = result.sizes;
  const size_t rank = sizes.size();
  std::vector<Coordinates> samples = around_overflows(result);
  const bool activation = result.index == argument::kSrc || result.index == argument::kDst;
  for (const Argument& input : list_arguments(problem)) {
    if (!activation || input.written || (input.index != argument::kSrc && input.index != argument::kDst))
      continue;
    // The results that read those places of the input lie at about the same share of each dimension.
    for (Coordinates position : around_overflows(input)) {
      for (size_t dim = 0; dim < rank; ++dim) {
        const double share =
            (static_cast<double>(position[dim]) + 0.5) / static_cast<double>(input.sizes[dim]);
        position[dim] = static_cast<int64_t>(share * static_cast<double>(sizes[dim]));
      }
      samples.push_back(position);
    }
  }
  const Runs runs(result.format.layout, sizes);
  const int64_t span = result.format.layout.span();
  for (int64_t i = 0; i < count / 32; ++i) {
    samples.push_back(runs.position_near(i));
    samples.push_back(runs.position_near(span - 1 - i));
  }
  for (int corner = 0; corner < 1 << rank; ++corner) {
    Coordinates& position = samples.emplace_back();
    for (size_t dim = 0; dim < rank; ++dim) position[dim] = (corner >> dim & 1) != 0 ? sizes[dim] - 1 : 0;
  }
  for (int64_t i = 0; i < count; ++i) samples.push_back(draw_position(sizes, random_bits(seed, i)));
  std::ranges::sort(samples);
  samples.erase(std::unique(samples.begin(), samples.end()), samples.end());
  return samples;
}

double input_roundoff(const Problem& problem) {
  return rounded_type(problem) == Scalar::F16 ? 0x1p-11 : 0x1p-8;
}

// How much results may shrink or grow on average, if rounding their factors has no bias. That takes enough
// different values, since the mean of their rounding errors is not zero but about one over their count's
// root.
std::optional<double> allowed_bias(const Problem& problem, int64_t results, int64_t terms) {
  constexpr int64_t kFewestValues = 64;
  constexpr int64_t kMostValues = 2048;      // that the test data has
  constexpr double kMostTruncations = 4096;  // tensor cores truncate a sum after each instruction
  for (const Argument& tensor : list_arguments(problem)) {
    if (tensor.format.layout.span() < tensor.elements()) return std::nullopt;
  }
  const int64_t values = std::min({results, terms, kMostValues});
  if (values < kFewestValues || !problem.attributes.post_ops.empty() || is_fused(problem))
    return std::nullopt;
  return 9 * input_roundoff(problem) / std::sqrt(static_cast<double>(values)) +
         0x1p-24 * std::min(static_cast<double>(terms) / 8, kMostTruncations);
}

int64_t sample_budget(const Problem& problem) {
  return std::clamp(kSampledTerms / terms_per_element(problem), kFewestSamples, kMostSamples);
}

std::string show(double value, Scalar type) {
  return type == Scalar::F64 || type == Scalar::S32 ? format("{}", value)
                                                    : format("{}", static_cast<float>(value));
}

}  // namespace

double sum_error_bound(const Problem& problem, TestData data, const reference::Sum& sum) {
  const Scalar accumulator = accumulator_type(problem);
  if (accumulator == Scalar::S32) return 0;
  const Scalar input = (problem.direction == Direction::BackwardWeights ? problem.src : problem.weights).type;
  // The reference's own f64 sum rounds as much as an f64 kernel's.
  const double roundoff = accumulator == Scalar::F64 ? 0x1p-52 : 0x1p-24;
  const auto has_formula = [&](Which which) {
    return which != result_of(problem) && !problem.around[which].formula.empty();
  };
  const bool computed = has_formula(kSrc) || has_formula(kWeights) || has_formula(kDst);
  const bool adds_weights = upsamples(problem) && problem.direction != Direction::BackwardWeights;
  double relative = 0;
  if (!is_whole(data) || computed) {
    relative = reference::sum_roundings(static_cast<double>(sum.terms), computed) * roundoff;
    if (bits(input) <= 8) relative += 0x1p-11;
    const bool near = data == TestData::Reals && !computed && !adds_weights;
    if (rounded_type(problem)) relative += near ? 0x1p-22 : 2.01 * input_roundoff(problem);
    if (adds_weights && bits(input) == 16) relative += input == Scalar::F16 ? 0x1p-11 : 0x1p-8;
  }
  return relative == 0 ? 0 : relative * sum.magnitude;
}

std::string element_name(const Argument& tensor, const Coordinates& position) {
  return format("{}[{}]", tensor.name, join(std::span(position).first(tensor.sizes.size()), ", "));
}

ExpectedResult::ExpectedResult(const Problem& problem, Argument result, const CheckOptions& options)
    : tensor_(std::move(result)) {
  const int64_t samples = sample_budget(problem);
  const bool large =
      count_flops(problem) > options.full_check_flops || tensor_.elements() > kMostFullyChecked;
  sampled_ = large && tensor_.elements() > samples;
  if (sampled_) samples_ = choose_samples(problem, tensor_, samples, options.seed);
}

ExpectedResult::ExpectedResult(const Problem& problem, Argument result, std::span<const int64_t> offsets)
    : tensor_(std::move(result)), sampled_(true) {
  const Runs runs(tensor_.format.layout, tensor_.sizes);
  const int64_t count = std::min(sample_budget(problem), std::ssize(offsets));
  for (int64_t i = 0; i < count; ++i)
    samples_.push_back(
        runs.position_near(offsets[count < std::ssize(offsets) ? random_bits(0, i) % offsets.size() : i]));
}

Coordinates ExpectedResult::position(int64_t index) const {
  if (sampled_) return samples_[index];
  Coordinates position{};
  for (size_t dim = tensor_.sizes.size(); dim-- > 0;) {
    position[dim] = index % tensor_.sizes[dim];
    index /= tensor_.sizes[dim];
  }
  return position;
}

void ExpectedResult::compute(const Problem& problem, TestData data, const reference::Oracle& oracle) {
  constexpr int64_t kTermsPerPiece = 1 << 21;
  constexpr int64_t kElementCost = 100;  // in terms
  elements_.resize(count());
  // Each element of a reduction stands for many of the whole result.
  int64_t whole = 1;
  for (const int64_t size : sizes_of(problem, result_of(problem))) whole *= size;
  const int64_t share = std::max<int64_t>(whole / std::max<int64_t>(tensor_.elements(), 1), 1);
  const bool tests_bias = data == TestData::Unrounded && tensor_.index == result_argument(problem);
  parallel_pieces(count(), kTermsPerPiece / (terms_per_element(problem) + kElementCost) / share,
                  [&](int64_t begin, int64_t end) {
                    for (int64_t index = begin; index < end; ++index) {
                      const Coordinates at = position(index);
                      elements_[index] = {
                          tensor_.format.layout.offset(std::span(at).first(tensor_.sizes.size())),
                          reference::stored_range(oracle.range(tensor_.index, at), tensor_.format.type),
                          tests_bias ? oracle.sum(at).terms : reference::longest_sum(problem)};
                    }
                  });
  if (data != TestData::Unrounded || tensor_.format.type != Scalar::F32) return;
  const int64_t terms = elements_.empty() ? 0 : std::ranges::max(elements_, {}, &Element::terms).terms;
  const auto is_long = [&](const Element& element) { return 2 * element.terms >= terms; };
  allowed_bias_ = allowed_bias(problem, std::ranges::count_if(elements_, is_long), terms / 2);
}

// The slope of the errors over the true values.
std::string ExpectedResult::compare_mean(const void* host) const {
  if (!allowed_bias_) return "";
  double errors = 0;
  double squares = 0;
  for (const Element& element : elements_) {
    const double expected = (element.range.low + element.range.high) / 2;
    errors += (load_element(tensor_.format.type, host, element.offset) - expected) * expected;
    squares += expected * expected;
  }
  if (std::abs(errors) <= *allowed_bias_ * squares) return "";
  return format("{} is too {} by {:.1e} on average, where rounding to nearest explains {:.1e}", tensor_.name,
                errors < 0 ? "small" : "large", std::abs(errors) / squares, *allowed_bias_);
}

std::string ExpectedResult::compare(const void* host) const {
  const Scalar type = tensor_.format.type;
  std::mutex mutex;
  int64_t first = count();
  int64_t wrong = 0;
  parallel_pieces(count(), 1 << 18, [&](int64_t begin, int64_t end) {
    int64_t own_first = count();
    int64_t own_wrong = 0;
    for (int64_t index = begin; index < end; ++index) {
      if (elements_[index].range.holds(load_element(type, host, elements_[index].offset))) continue;
      if (own_wrong++ == 0) own_first = index;
    }
    const std::lock_guard lock(mutex);
    first = std::min(first, own_first);
    wrong += own_wrong;
  });
  if (wrong == 0) return compare_mean(host);

  const auto& [offset, range, terms] = elements_[first];
  const bool unwritten = load_pattern(type, host, offset) == poison_pattern(type);
  const std::string expected = range.low > range.high ? "nan"
                               : range.low == range.high
                                   ? show(range.low, type)
                                   : show(range.low, type) + " to " + show(range.high, type);
  return format("{} is {}{}, expected {}; {} of {} compared elements are wrong",
                element_name(tensor_, position(first)), show(load_element(type, host, offset), type),
                unwritten ? " (poison: never written?)" : "", expected, wrong, count());
}

}  // namespace convjit
