#include "tiling/nest.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace convjit {
namespace {

// Keeps every product of counts far from overflow.
constexpr double kMaxFixedTurns = 1e12;

std::optional<Rejection> place_levels(Nest& nest, const Gemm& gemm) {
  bool in_k = false;
  Binding previous = Binding::Blocks;
  for (size_t i = 0; i < nest.loops.size(); i++) {
    const NestLoop& loop = nest.loops[i];
    const std::string& name = gemm.dims[loop.dim].name;
    const int level = static_cast<int>(i) + 1;
    if (!is_sequential(loop.binding)) {
      if (loop.rest) return reject("the loop over {} needs a count", name);
      previous = Binding::Threads;
      continue;
    }
    if (loop.binding < previous)
      return reject("blocks, walk and loop come first, in that order; {} does not", name);
    previous = loop.binding;
    nest.body_level = level;
    if (loop.role == Role::K) {
      if (loop.binding != Binding::Loop)
        return reject("{} is summed over, so only 'sum' can share it among blocks", name);
      if (loop.rest && nest.steps_level == level - 1) nest.steps_level = level;
      in_k = true;
      continue;
    }
    nest.sum_level = level;
    if (!in_k) nest.k_level = nest.steps_level = level;
    if (loop.binding <= Binding::Walk) nest.walk_level = level;
    if (loop.binding == Binding::Blocks) nest.blocks_level = level;
  }
  return std::nullopt;
}

}  // namespace

Point Nest::tile(int level) const {
  Point extents(rank, 1);
  for (size_t i = level; i < loops.size(); i++) extents[loops[i].dim] *= loops[i].count;
  return extents;
}

int64_t Nest::turns(int outer, int inner) const {
  int64_t total = 1;
  for (int i = outer; i < inner; i++) total *= loops[i].count;
  return total;
}

const NestLoop* Nest::innermost(Binding binding) const {
  const auto found = std::find_if(loops.rbegin(), loops.rend(), [&](const NestLoop& loop) {
    return loop.binding == binding && (loop.count > 1 || (binding == Binding::Rows && count(binding) == 1));
  });
  return found == loops.rend() ? nullptr : &*found;
}

Point Nest::thread_tile() const {
  Point extents(rank, 1);
  for (const NestLoop& loop : loops) extents[loop.dim] *= loop.binding > Binding::Threads ? loop.count : 1;
  return extents;
}

Layout Nest::layout(Binding binding) const {
  Layout layout;
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
    if (loop->binding == binding && (loop->count > 1 || &*loop == innermost(binding)))
      layout.append(loop->dim, loop->count, loop->step);
  }
  return layout;
}

Result<Nest> resolve(const Gemm& gemm, const Tiling& tiling) {
  Nest nest{.loops = std::vector<NestLoop>(tiling.loops.size()), .rank = static_cast<int>(gemm.dims.size())};
  Point covered(nest.rank, 1);
  std::vector<bool> complete(nest.rank, false);
  double fixed_turns = 1;
  for (size_t i = tiling.loops.size(); i-- > 0;) {
    const Split& split = tiling.loops[i];
    const std::optional<int> dim = gemm.find(split.dim);
    if (!dim) {
      return reject("there is no dimension '{}', only {}", split.dim,
                    join(gemm.dims, ", ", [](const Dim& d) { return d.name; }));
    }
    if (complete[*dim]) return reject("only the outermost loop over {} may have no count", split.dim);
    const bool rest = split.count == Split::kRest;
    const int64_t count = rest ? ceil_div(typical(gemm.dims[*dim].extent), covered[*dim]) : split.count;
    if (!rest) fixed_turns *= static_cast<double>(count);
    if (fixed_turns > kMaxFixedTurns) return reject("the tile is too large");
    const bool varies = rest && !as_constant(gemm.dims[*dim].extent);
    nest.loops[i] = {*dim, gemm.dims[*dim].role, split.binding, rest, varies, count, covered[*dim]};
    if (!is_sequential(split.binding) && !rest) nest.counts[static_cast<int>(split.binding)] *= count;
    covered[*dim] *= count;
    complete[*dim] = rest;
  }
  for (int dim = 0; dim < nest.rank; dim++) {
    if (!complete[dim] && gemm.dims[dim].extent->range.max > covered[dim]) {
      return reject("{} needs a loop with no count", gemm.dims[dim].name);
    }
  }
  if (std::optional<Rejection> rejection = place_levels(nest, gemm)) return *rejection;
  return nest;
}

}  // namespace convjit
