#include "search/weights_layout.h"

#include <algorithm>

#include "expr/sizes.h"
#include "layout/tag.h"
#include "problem/fusion.h"

namespace convjit {
namespace {

// By the number of axes: the pixels along each of the tensor that the taps do not slide over.
constexpr int64_t kExampleSizes[3][3] = {{784}, {28, 28}, {4, 28, 28}};
constexpr int64_t kExampleBatch = 2;
// With longer steps or more weights than these, the example's tensors could pass the limits.
constexpr int64_t kLongestStep = 4;
constexpr int64_t kMostWeights = int64_t{1} << 28;

Problem example_of(Problem problem) {
  problem.batch = kExampleBatch;
  problem.around = {};
  problem.padding_mode = PaddingMode::Zeros;
  for (size_t i = 0; i < problem.axes.size(); i++) {
    SpatialAxis& axis = problem.axes[i];
    axis.upsample = 1;
    axis.stride = std::min(axis.stride, kLongestStep);
    axis.dilation = std::min(axis.dilation, kLongestStep);
    axis.pad = (axis.taps - 1) * axis.dilation / 2;
    axis.input = axis.output = kExampleSizes[problem.axes.size() - 1][i];
    (problem.transposed ? axis.output : axis.input) *= axis.stride;
  }
  problem.src = {problem.src.type, tag_layout("axb", src_sizes(problem))};
  problem.dst = {problem.dst.type, tag_layout("axb", dst_sizes(problem))};
  problem.bias.reset();
  problem.attributes.post_ops.clear();
  problem.alignment = Problem().alignment;
  return problem;
}

}  // namespace

Formulation layer_layout(const Problem& problem, const Target& target, const SearchOptions& options) {
  if (problem.map || problem.weights.layout.span() > kMostWeights) return {};
  const SizeTrace apart;  // The example's sizes are no requirements of the problem's code.
  Problem example = example_of(problem);
  // Transformed weights need a workspace that grows with the image, so some size would pass any limit.
  if (options.workspace_limit != SearchOptions().workspace_limit || !fuses_only_result(problem))
    example.attributes.algorithm = Algorithm::Direct;
  SearchOptions any_size = options;
  any_size.exact_sizes = false;
  any_size.workspace_limit = SearchOptions().workspace_limit;
  Target usual = target;
  if (target.is_cpu()) usual.units = 1;
  const Formulation best = rank(example, usual, any_size, Effort::Quick).best.front().tiling.formulation;
  return {.weights = best.weights, .winograd = best.winograd};
}

Ranking rank_in_layer_layout(const Problem& problem, const Target& target, const SearchOptions& options,
                             Effort effort) {
  if (!problem.weights.any) return rank(problem, target, options, effort);
  const Formulation layout = layer_layout(problem, target, options);
  Problem packed = with_layouts(problem, layout);
  packed.weights.any = false;
  Ranking ranking = rank(packed, target, options, effort, layout.weights);
  for (Candidate& candidate : ranking.best) {
    candidate.tiling.formulation.weights = layout.weights;
    candidate.tiling.formulation.winograd = layout.winograd;
  }
  return ranking;
}

}  // namespace convjit
