// wgmma from registers reads NCHW in place. TMA copies rows of pixels just as they lie in the tensor, and
// threads gather their fragments from those with ordinary loads, which can follow any tap or stride. The rows
// have no swizzle, so that a tap is a constant offset.
//
// For 64 pixels and 3 taps in bf16, a row starts 8 elements before the tile, and so on 16 bytes. It needs 73
// elements, and gets 88, which are 11 times 16 bytes.
#pragma once

#include "outline/outline.h"
#include "tiling/traits.h"

namespace convjit {

struct PlanarRows {
  int along = 0;      // the dimension of pixels
  int across = 0;     // the other one that a fragment spans, which counts the rows
  int odd_bytes = 0;  // Rows that are an odd multiple of this keep a warp's lanes in different banks.
};

constexpr int64_t kMostGatheredStride = 4;

// Returns nothing unless the operand is gathered, and its pixels are neighbours or nearly so.
std::optional<PlanarRows> planar_rows(const Multiplier& multiplier, Operand operand, const Nest& nest,
                                      const ViewTraits& traits, std::span<const Dim> dims);

// The least odd multiple of `unit` that holds `bytes`.
constexpr int64_t odd_multiple(int64_t bytes, int64_t unit) { return ((bytes + unit - 1) / unit | 1) * unit; }

}  // namespace convjit
