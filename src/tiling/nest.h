// A tiling's loops, resolved against a Gemm into numbers. The checks, the model and the planner all read it.
#pragma once

#include <vector>

#include "gemm/gemm.h"
#include "layout/layout.h"
#include "support/error.h"
#include "tiling/tiling.h"

namespace convjit {

struct NestLoop {
  int dim = 0;
  Role role = Role::M;
  Binding binding = Binding::Loop;
  bool rest = false;    // its count follows from the dimension's extent
  bool varies = false;  // and that extent is a size which the kernel takes as an argument
  int64_t count = 1;    // for typical sizes
  int64_t step = 1;     // what one turn adds to the dimension
};

// A "level" is a place in the nest: the number of loops outside it.
struct Nest {
  std::vector<NestLoop> loops;
  int rank = 0;
  int blocks_level = 0;  // inside the Blocks loops
  int walk_level = 0;    // inside the Walk loops
  int k_level = 0;       // outside every k loop. If that is above `sum_level`, sums wait in a buffer
  int sum_level = 0;     // inside every sequential loop that is not over k: where accumulators live
  int steps_level = 0;   // inside the k loops with no count, which a split reduction cuts
  int body_level = 0;    // inside every sequential loop

  std::array<int64_t, 8> counts{1, 1, 1, 1, 1, 1, 1, 1};  // by Binding, from Threads on

  bool sums_wait() const { return k_level < sum_level; }
  // The extent of each dimension that the loops inside `level` cover.
  Point tile(int level) const;
  // The product of the counts of the loops from `outer` to `inner`.
  int64_t turns(int outer, int inner) const;
  int64_t count(Binding binding) const { return counts[static_cast<int>(binding)]; }
  // The innermost loop of that binding which turns more than once, or null. A single row has its loop too.
  const NestLoop* innermost(Binding binding) const;
  bool has_matrix() const { return innermost(Binding::Rows) != nullptr; }
  // The extents that one thread covers, or one set of threads that multiply together.
  Point thread_tile() const;
  // The loops of one binding, as a map from their linear number to a point.
  Layout layout(Binding binding) const;
};

Result<Nest> resolve(const Gemm& gemm, const Tiling& tiling);

}  // namespace convjit
