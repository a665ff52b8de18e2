// Winograd's convolution F(m x m, 3 x 3): where it applies, its matrices, and the format of its weights.
//
// A tile Y of m x m results comes from a tile X of (m + 2) x (m + 2) inputs and a filter W as
//
//   Y = R (sum over channels of (F W F') . (D X D')) R'
//
// where the product is element by element. F(4 x 4, 3 x 3) so multiplies 36 times, and not 144.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "problem/problem.h"

namespace convjit {

constexpr int kWinogradTiles[] = {2, 4};
constexpr int kWinogradTaps = 3;

constexpr bool is_winograd_tile(int64_t tile) {
  return tile == kWinogradTiles[0] || tile == kWinogradTiles[1];
}
constexpr int winograd_points(int tile) { return tile + kWinogradTaps - 1; }

// A dense 3x3 filter at stride 1, and one group.
bool has_winograd_geometry(const Problem& problem);

// That too, f32 factors, a result that is not the weights, and an algorithm other than direct.
bool allows_winograd(const Problem& problem);

struct WinogradMatrices {
  using Matrix = std::vector<std::vector<double>>;
  Matrix filter;  // F
  Matrix data;    // D
  Matrix result;  // R
};

WinogradMatrices winograd_matrices(int tile);

// The dimensions that a layout is over: `sizes`, unless the format is of transformed weights. Those are the
// weights of a 1x1 convolution with a group for each element of F W F': [points * points, oc, ic, 1, 1].
std::vector<int64_t> stored_sizes(const TensorFormat& format, std::span<const int64_t> sizes);

// `problem` with dense, plain weights in place of transformed ones.
Problem with_plain_weights(Problem problem);

}  // namespace convjit
