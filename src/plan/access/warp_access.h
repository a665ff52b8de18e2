// Transfers that a whole warp sends, with one address instead of one for each lane.
//
// The widest kind whose rules are provably met is taken: rectangles, whose bounds check replaces the masks of
// their rows; else blocks of consecutive words; else each lane's own loads and stores.
#pragma once

#include "plan/buffer/copy.h"

namespace convjit {

// Plans an access whose position depends on Frame::lane.
Access plan_warp_access(const Frame& frame, const View& view, const Position& position,
                        std::span<const Group> groups, Way way);

// Returns nothing unless all groups lie in legal rectangles.
std::optional<Access> plan_rectangles(const Frame& frame, const View& view, Position position,
                                      std::span<const Group> groups, Way way);

// Repeats those reads of the left and right operand that are rectangles, some steps ahead. Warps that read
// the same data take turns at asking for it.
std::vector<Access> plan_prefetches(const Frame& frame, std::span<const Access> reads);

}  // namespace convjit
