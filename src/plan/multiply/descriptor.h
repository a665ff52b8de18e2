// Finds the descriptor under which wgmma sees a shared tile.
//
// A descriptor is address arithmetic with two free strides. They are read off the shared tile's own
// addresses, and the formula is then compared with the shared tile row by row. So any tiling that the
// hardware can express is found, be it a halo with overlapping rows or several taps side by side in one
// instruction.
#pragma once

#include <span>

#include "plan/access/access.h"
#include "plan/buffer/shared_tile.h"
#include "support/error.h"
#include "target/instruction.h"

namespace convjit {

struct Described {
  instruction::MatrixInShared layout;
  Access starts;  // one transfer and one group per corner, at its address before the swizzle
};

// `outer` maps the instruction's rows or columns to points, and `depth` its k.
Result<Described> describe(const SharedTile& staged, const Position& position, const Layout& outer,
                           const Layout& depth, std::span<const Point> corners);

}  // namespace convjit
