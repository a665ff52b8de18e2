// Padding modes and upsampling, as index arithmetic. The multiplication sees an axis of src with its margins
// and its repeated pixels, and each of those positions is one stored pixel:
//
//   stored       0   1   2          with reflect, margins of 1, and upsampling by 2
//   seen       0 0 0 1 1 2 2 2
#pragma once

#include <string>
#include <vector>

#include "gemm/gemm.h"
#include "problem/fusion.h"

namespace convjit {

struct Remap {
  PaddingMode mode = PaddingMode::Zeros;
  Margins margins;
  int64_t upsample = 1;
  Expr stored_size;

  bool is_identity() const { return upsample == 1 && margins.before + margins.after == 0; }
  Expr seen_size() const { return stored_size * upsample + (margins.before + margins.after); }

  // The pixel at a position. With zeros for padding, it is out of bounds where the position is.
  Expr pixel_at(const Expr& position) const;

  // The positions of `pixel`, which the gradient must sum over. It adds the dimensions of k that count them,
  // and the masks that hold where those name none.
  Expr positions_of(const Expr& pixel, const std::string& axis, std::vector<Dim>& dims,
                    std::vector<Axis>& masks) const;
};

}  // namespace convjit
