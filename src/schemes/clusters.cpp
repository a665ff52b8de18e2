// Pairs of blocks that share the copies of one operand. Any tiling with a walk may have them, so the other
// schemes need not know of them.
#include "outline/copies.h"
#include "schemes/schemes.h"
#include "support/arithmetic.h"

namespace convjit {

std::vector<Tiling> clustered_tilings(const Shape& shape, const Tiling& tiling, const Target& target) {
  std::vector<Tiling> tilings;
  const Result<Nest> nest = resolve(shape.gemm, tiling);
  if (!target.clusters || !nest || !nest->has_matrix()) return tilings;
  // A loop with an odd number of turns leaves one block of its last cluster without work.
  const auto waste = [](const NestLoop& loop) {
    return static_cast<double>(round_up(loop.count, kClusterBlocks)) / static_cast<double>(loop.count);
  };
  for (const Role role : {Role::M, Role::N}) {
    const NestLoop* best = nullptr;
    for (int level = nest->blocks_level; level < nest->walk_level; level++) {
      const NestLoop& loop = nest->loops[level];
      if (loop.role != role || loop.count == 1 || shape.gemm.dims[loop.dim].kind == Kind::Phase) continue;
      if (best == nullptr || waste(loop) <= waste(*best)) best = &loop;
    }
    if (best == nullptr) continue;
    Tiling& made = tilings.emplace_back(tiling);
    made.cluster = kClusterBlocks;
    made.loops.insert(made.loops.begin() + nest->walk_level,
                      {shape.gemm.dims[best->dim].name, kClusterBlocks, Binding::Walk});
    for (int operand = 0; operand < 2; operand++) {
      if (std::optional<Stage>& stage = made.stage[operand]; stage && stage->level >= nest->walk_level)
        stage->level++;
      if (std::optional<int>& hold = made.hold[operand]; hold >= nest->walk_level) ++*hold;
    }
  }
  return tilings;
}

}  // namespace convjit
