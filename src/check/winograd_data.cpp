#include "check/winograd_data.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "layout/runs.h"
#include "problem/winograd.h"
#include "support/parallel.h"

namespace convjit {
namespace {

// An element's offset is the sum of one entry for each dimension.
std::vector<std::vector<int64_t>> offsets_by_dimension(const Argument& tensor) {
  std::vector<std::vector<int64_t>> offsets(tensor.sizes.size());
  for (size_t dim = 0; dim < offsets.size(); dim++) {
    for (Point point(offsets.size()); point[dim] < tensor.sizes[dim]; point[dim]++)
      offsets[dim].push_back(tensor.format.layout.offset(point));
  }
  return offsets;
}

double largest_magnitude(const Argument& tensor, const void* host) {
  float largest = 0;
  const Runs runs(tensor.format.layout, tensor.sizes);
  runs.visit(0, runs.count(), [&](const Run& run) {
    for (int64_t i = 0; i < run.filled; i++)
      largest =
          std::max(largest, std::abs(static_cast<const float*>(host)[run.offset + i * run.along.stride]));
  });
  return largest;
}

}  // namespace

void pack_winograd_weights(std::span<const float> plain, const Argument& packed, void* to) {
  const WinogradMatrices::Matrix filter = winograd_matrices(packed.format.winograd).filter;
  const auto out = offsets_by_dimension(packed);
  const auto pack = [&](const float* taps, float* elements) {
    auto place = out[0].begin();
    for (const std::vector<double>& left : filter) {
      double row[kWinogradTaps] = {};
      for (int i = 0; i < kWinogradTaps; i++) {
        for (int j = 0; j < kWinogradTaps; j++) row[j] += left[i] * taps[i * kWinogradTaps + j];
      }
      for (const std::vector<double>& right : filter)
        elements[*place++] = static_cast<float>(row[0] * right[0] + row[1] * right[1] + row[2] * right[2]);
    }
  };
  std::memset(to, 0, packed.bytes());
  // A few filters at a time use whole cache lines, whichever channel is innermost.
  constexpr int64_t kBlock = 16;
  parallel_pieces(packed.sizes[1], kBlock, [&](int64_t begin, int64_t end) {
    for (int64_t ic = 0; ic < packed.sizes[2]; ic++) {
      for (int64_t oc = begin; oc < end; oc++) {
        pack(&plain[(oc * packed.sizes[2] + ic) * kWinogradTaps * kWinogradTaps],
             static_cast<float*>(to) + out[1][oc] + out[2][ic]);
      }
    }
  });
}

double winograd_error_bound(const Problem& problem, std::span<const void* const> tensors) {
  if (problem.attributes.algorithm != Algorithm::Winograd || !allows_winograd(problem)) return 0;
  const bool forward = problem.direction == Direction::Forward;
  const auto channels = static_cast<double>(forward ? problem.in_channels : problem.out_channels);
  double bound = 64 * (channels + 8 * std::sqrt(channels)) * 0x1p-24;
  for (const Argument& tensor : list_arguments(problem)) {
    if (tensor.index == argument::kWeights || tensor.index == (forward ? argument::kSrc : argument::kDst))
      bound *= largest_magnitude(tensor, tensors[tensor.index]);
  }
  return bound;
}

}  // namespace convjit
