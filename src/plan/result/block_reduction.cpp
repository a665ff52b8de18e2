#include "plan/result/block_reduction.h"

namespace convjit {

BlockReduction plan_block_reduction(const Frame& frame) {
  const int threads = frame.multiplier().threads;
  const Layout digits = frame.nest.layout(Binding::Threads);
  BlockReduction reduction{.peer = frame.lane, .writes = frame.member < digits.size()};
  int64_t peers = threads;
  int64_t slices = 1;
  for (const Mode& mode : digits.modes) {
    const Expr digit = frame.member / mode.stride % mode.size;
    if (frame.gemm.dims[mode.dim].role != Role::K) {
      reduction.peer = reduction.peer + digit * peers;
      peers *= mode.size;
      continue;
    }
    const int in_warp = slices_in_warp(mode.stride * threads, mode.size, frame.target);
    for (int step = 1; step < in_warp; step *= 2)
      reduction.lane_distances.push_back(static_cast<int>(mode.stride) * threads * step);
    reduction.writes = reduction.writes & equal(digit % in_warp, 0);
    reduction.slice = reduction.slice + digit / in_warp * slices;
    slices *= mode.size / in_warp;
  }
  ensure(slices == frame.outline.slices.count && peers == frame.outline.slices.peers,
         "the planner and the outline disagree about the slices of k");
  reduction.owns = reduction.writes & equal(reduction.slice, 0);
  return reduction;
}

}  // namespace convjit
