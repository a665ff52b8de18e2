#include "search/twins.h"

#include <algorithm>

#include "problem/formats.h"

namespace convjit {
namespace {

// The same layer in other types, where the same tiling is likely to be the best.
std::vector<Problem> in_other_types(const Problem& problem) {
  const Scalar input = problem.src.type;
  // A weight gradient is small beside its inputs, and the two 16-bit types take the same instructions.
  const bool wide = problem.direction == Direction::BackwardWeights && problem.weights.type != input;
  if (!wide && input != Scalar::F16) return {};
  const Scalar from = wide ? problem.weights.type : Scalar::F16, to = wide ? input : Scalar::BF16;
  Problem twin = problem;
  twin.weights.type = twin.weights.type == from ? to : twin.weights.type;
  for (TensorFormat* tensor : {&twin.src, &twin.dst}) {
    if (!wide && tensor->type == from) tensor->type = to;
  }
  std::vector<Problem> twins{twin};
  if (std::optional<TensorFormat>& bias = twin.bias; bias && bias->type == from) {
    bias->type = to;
    twins.push_back(twin);
  }
  return twins;
}

// Frameworks run a 1D layer as an image of one row.
Problem without_leading_axis(Problem problem) {
  const bool bare = problem.attributes.post_ops.empty() && problem.around == decltype(problem.around){};
  if (!bare || problem.axes.size() == 1 || problem.axes[0] != SpatialAxis{}) return problem;
  problem.axes.erase(problem.axes.begin());
  for (const Which which : {kSrc, kWeights, kDst}) {
    const int first = which == kWeights ? 3 : 2;
    std::vector<Mode>& modes = format_of(problem, which).layout.modes;
    std::erase_if(modes, [&](const Mode& mode) { return mode.dim == first; });
    for (Mode& mode : modes) mode.dim -= mode.dim > first ? 1 : 0;
  }
  return problem;
}

// A dimension of one element fits anywhere in a layout, so that 1x1 weights are both channels-first and
// -last.
Problem with_tag_where_it_fits(Problem problem, const char* tag) {
  const auto moving = [](Layout layout) {
    std::erase_if(layout.modes, [](const Mode& mode) { return mode.size == 1; });
    return layout;
  };
  for (const Which which : {kSrc, kWeights, kDst}) {
    TensorFormat& given = format_of(problem, which);
    if (given.any || given.winograd != 0) continue;
    const FormatSpec spec{given.type, tag};
    const std::vector<int64_t> sizes = sizes_of(problem, which);
    const TensorFormat tagged =
        which == kWeights ? weights_format(spec, sizes, false) : tensor_format(spec, sizes, name(which));
    if (moving(tagged.layout) == moving(given.layout)) given = tagged;
  }
  return problem;
}

}  // namespace

std::vector<Problem> twins_of(const Problem& problem) {
  std::vector<Problem> twins{problem};
  const auto add = [&](Problem twin) {
    if (std::ranges::find(twins, twin) == twins.end()) twins.push_back(std::move(twin));
  };
  for (size_t i = 0; i < twins.size(); i++) add(without_leading_axis(twins[i]));
  for (size_t i = 0, count = twins.size(); i < count; i++) {
    for (const char* tag : {"axb", "abx"}) add(with_tag_where_it_fits(twins[i], tag));
  }
  for (size_t i = 0; i < twins.size(); i++) std::ranges::for_each(in_other_types(twins[i]), add);
  return twins;
}

}  // namespace convjit
