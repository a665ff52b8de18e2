// How the threads of a block that hold the same sums, over different slices of k, combine them.
#pragma once

#include "plan/frame.h"

namespace convjit {

struct BlockReduction {
  std::vector<int> lane_distances;  // Sums are first exchanged within a warp, over each of these.
  Expr slice = 0;                   // this thread's, among those that then meet in shared memory
  Expr peer = 0;                    // This is the same for threads that hold the same sums.
  Expr writes = boolean(true);      // This thread has its slice's whole sum.
  Expr owns = boolean(true);        // This thread stores the result.
};

BlockReduction plan_block_reduction(const Frame& frame);

}  // namespace convjit
