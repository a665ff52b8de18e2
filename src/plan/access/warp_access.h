// Messages that a whole warp sends, with one address instead of one for each lane.
//
// The widest kind whose rules are provably met is taken: rectangles, whose bounds check replaces the masks of
// their rows; else blocks of consecutive words; else each lane's own loads and stores.
#pragma once

#include "plan/buffer/copy.h"

namespace convjit {

// Like plan_access(), for a position that depends on Plan::lane.
Access plan_warp_access(const Plan& plan, const View& view, const Position& position,
                        std::span<const Group> groups, Way way);

// Nothing unless all groups lie in legal rectangles.
std::optional<Access> plan_rectangles(const Plan& plan, const View& view, Position position,
                                      std::span<const Group> groups, Way way);

// For the reads that are rectangles, the same ones some steps ahead. `operands` says whose they are. Warps
// that read the same data take turns at asking for it.
std::vector<Access> plan_prefetches(const Plan& plan, std::span<const Access> reads,
                                    std::array<Operand, 2> operands);

}  // namespace convjit
