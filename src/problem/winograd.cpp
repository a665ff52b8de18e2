#include "problem/winograd.h"

#include <algorithm>
#include <cmath>

#include "layout/tag.h"
#include "problem/fusion.h"

namespace convjit {
namespace {

// The coefficients, lowest first, of the polynomial whose roots are all `points` but the one at `skipped`.
std::vector<double> with_roots(std::span<const double> points, size_t skipped) {
  std::vector<double> polynomial(points.size() + 1, 0);
  polynomial[0] = 1;
  for (size_t root = 0; root < points.size(); root++) {
    if (root == skipped) continue;
    for (size_t power = polynomial.size(); power-- > 0;)
      polynomial[power] = (power > 0 ? polynomial[power - 1] : 0) - points[root] * polynomial[power];
  }
  return polynomial;
}

}  // namespace

bool has_winograd_geometry(const Problem& problem) {
  return problem.axes.size() == 2 && problem.groups == 1 &&
         std::ranges::all_of(problem.axes, [](const SpatialAxis& axis) {
           return axis.taps == kWinogradTaps && axis.stride == 1 && axis.dilation == 1;
         });
}

bool allows_winograd(const Problem& problem) {
  const TensorFormat& input = problem.direction == Direction::Forward ? problem.src : problem.dst;
  return problem.attributes.algorithm != Algorithm::Direct && has_winograd_geometry(problem) &&
         problem.direction != Direction::BackwardWeights && input.type == Scalar::F32 &&
         problem.weights.type == Scalar::F32 && fuses_only_result(problem);
}

// Toom-Cook: evaluate at some points and at infinity, multiply, and interpolate. Points near 1 and its
// reciprocal err a quarter as much as the textbook's 1 and 2, and eighths keep D and R exact in f32.
WinogradMatrices winograd_matrices(int tile) {
  const std::vector<double> points =
      tile == 2 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, 0.625, -0.625, 1.625, -1.625};
  WinogradMatrices matrices{.result = WinogradMatrices::Matrix(tile)};
  for (size_t i = 0; i < points.size(); i++) {
    double scale = 1;
    for (const double other : points) scale *= other == points[i] ? 1 : points[i] - other;
    matrices.filter.push_back({1 / scale, points[i] / scale, points[i] * points[i] / scale});
    matrices.data.push_back(with_roots(points, i));
    for (int power = 0; power < tile; power++) matrices.result[power].push_back(std::pow(points[i], power));
  }
  matrices.filter.push_back({0, 0, 1});
  matrices.data.push_back(with_roots(points, points.size()));
  for (int power = 0; power < tile; power++) matrices.result[power].push_back(power == tile - 1 ? 1 : 0);
  return matrices;
}

std::vector<int64_t> stored_sizes(const TensorFormat& format, std::span<const int64_t> sizes) {
  if (format.winograd == 0) return {sizes.begin(), sizes.end()};
  const int64_t points = winograd_points(format.winograd);
  const std::span<const int64_t> filters = sizes.last(4);
  return {points * points, filters[0], filters[1], 1, 1};
}

Problem with_plain_weights(Problem problem) {
  if (problem.weights.winograd != 0)
    problem.weights = {problem.weights.type, tag_layout("abcde", weights_sizes(problem))};
  return problem;
}

}  // namespace convjit
