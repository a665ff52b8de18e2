#include "plan/pairs.h"

#include <algorithm>

namespace convjit {

std::optional<Rejection> check_pairs(const Plan& plan) {
  if (plan.tiling.stage_result) return reject("a pair of warps has no barrier to stage results with");
  const auto same_everywhere = [](const Counter& loop) {
    return loop.begin->variability == Variability::Size && loop.end->variability == Variability::Size;
  };
  if (plan.nest.walk_level != plan.nest.blocks_level || plan.tiling.reduction != Reduction::Whole ||
      !std::ranges::all_of(plan.loops, same_everywhere)) {
    return reject(
        "pairs of warps need the same loops in every block: no walk, no split sum and no skipped tap");
  }
  return std::nullopt;
}

}  // namespace convjit
