// Transfers that a whole warp sends, with one address instead of one for each lane.
//
// The widest kind whose rules are provably met is taken: rectangles, whose bounds check replaces the masks of
// their rows; else blocks of consecutive words; else each lane's own loads and stores.
#pragma once

#include "plan/buffer/copy.h"

namespace convjit {

// A lane of the right operand of a dpas has a column, which a rectangle must deliver packed.
enum class Use : uint8_t { Load, LoadRight, Store };

// Replaces variables in a transfer of whole elements.
void substitute(Transfer& transfer, const ExprMap<Expr>& values);

// Plans an access of the threads that multiply.
Access plan_warp_access(const Frame& frame, const View& view, const Position& position,
                        std::span<const Group> groups, Use use);

// Returns nothing unless all groups lie in legal rectangles. `position` depends on `lane`, which counts the
// lanes of one warp.
std::optional<Access> plan_rectangles(const View& view, Position position, const Expr& lane,
                                      std::span<const Group> groups, Use use);

}  // namespace convjit
