// Chooses the layout of an operand's buffer: what the multiply can read, and the copy can write fastest.
#pragma once

#include "plan/buffer/shared_tile.h"
#include "plan/frame.h"

namespace convjit {

TileFormat format_for(const Frame& frame, Operand operand, const View& view,
                      std::span<const TileCoordinate> coordinates);

}  // namespace convjit
