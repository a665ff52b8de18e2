#include "gemm/remap.h"

#include <algorithm>

namespace convjit {
namespace {

Expr magnitude(const Expr& index) { return max(index, 0 - index); }

}  // namespace

Expr Remap::pixel_at(const Expr& position) const {
  const Expr size = stored_size * upsample;
  Expr index = position - margins.before;
  // Only what is not negative can be divided.
  if (margins.before + margins.after == 0)
    return upsample == 1 ? index : (max(index, -1) + upsample) / upsample - 1;
  if (mode == PaddingMode::Circular) return (index + size) % size / upsample;
  if (mode == PaddingMode::Reflect) index = magnitude(index);
  return max(min(index, mode == PaddingMode::Reflect ? (size - 1) * 2 - index : size - 1), 0) / upsample;
}

Expr Remap::positions_of(const Expr& pixel, const std::string& axis, std::vector<Dim>& dims,
                         std::vector<Axis>& masks) const {
  const Expr last = stored_size * upsample - 1;
  const Expr own = pixel * upsample + add_dim_unless_one(dims, "u" + axis, Role::K, Kind::Piece, upsample);
  if (margins.before + margins.after == 0) return own;
  // `side` is negative for the copies in the margin before the axis, and positive for those after it.
  const bool replicates = mode == PaddingMode::Replicate;
  const int64_t before = replicates ? margins.before : std::min<int64_t>(margins.before, 1);
  const int64_t after = replicates ? margins.after : std::min<int64_t>(margins.after, 1);
  const Expr side = add_dim(dims, "m" + axis, Role::K, Kind::Piece, before + 1 + after) - before;
  Expr index = own + side * (last + 1);
  if (replicates) {
    index = own + side;
    masks.push_back({min(max(index, 0), last) - own, 1, 0});
  } else if (mode == PaddingMode::Reflect) {
    index = own - magnitude(side) * own * 2 + max(side, 0) * last * 2;
    // A border pixel is its own mirror image, and counts once.
    masks.push_back({min(magnitude(index - own) - magnitude(side), 0), 1, 0});
  }
  masks.push_back({index + margins.before, seen_size(), 0});
  return max(index + margins.before, 0);
}

}  // namespace convjit
