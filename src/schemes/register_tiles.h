// The innermost part of a core's tiling: which dimensions fill a vector, and how many vectors are summed at
// once.
//
//   lanes along               the other operand   suits
//   n's channels              is broadcast        dense layers, in every direction
//   groups (and channels)     is a vector too     depthwise layers and narrow groups
//   m's pixels or channels    is broadcast        channels-first tensors; weight gradients of few filters
//   n's phases                is broadcast        transposed layers of large strides, such as an inverse STFT
//   k                         is a vector too     results of very few channels
#pragma once

#include <string>
#include <vector>

#include "schemes/draft.h"

namespace convjit {

// Each list is innermost first.
struct RegisterTile {
  std::vector<Factor> depth;
  std::vector<Factor> columns;
  std::vector<Factor> unroll;

  Draft draft(const Shape& shape) const;
  bool has_phases(const Shape& shape) const;  // in its lanes
};

// By family: the tiles of one have their lanes along the same dimensions.
std::vector<std::vector<RegisterTile>> register_tiles(const Shape& shape, const Target& target);

// The layout in which the tile reads or writes the weights as one stream.
std::string weights_tag(const Shape& shape, const RegisterTile& tile, int spatial_rank);

}  // namespace convjit
