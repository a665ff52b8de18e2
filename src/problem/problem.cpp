#include "problem/problem.h"

namespace convjit {
namespace {

std::vector<int64_t> with_axes(std::vector<int64_t> sizes, const Problem& problem,
                               int64_t SpatialAxis::*size) {
  for (const SpatialAxis& axis : problem.axes) sizes.push_back(axis.*size);
  return sizes;
}

}  // namespace

std::vector<int64_t> src_sizes(const Problem& problem) {
  std::vector<int64_t> sizes{problem.batch, problem.in_channels};
  for (const SpatialAxis& axis : problem.axes) sizes.push_back(axis.input / axis.upsample);
  return sizes;
}

std::vector<int64_t> weights_sizes(const Problem& problem) {
  const int64_t groups = problem.groups;
  return with_axes({groups, problem.out_channels / groups, problem.in_channels / groups}, problem,
                   &SpatialAxis::taps);
}

std::vector<int64_t> dst_sizes(const Problem& problem) {
  return with_axes({problem.batch, problem.out_channels}, problem, &SpatialAxis::output);
}

std::vector<int64_t> sizes_of(const Problem& problem, Which which) {
  return which == kSrc ? src_sizes(problem) : which == kDst ? dst_sizes(problem) : weights_sizes(problem);
}

}  // namespace convjit
