// The bias gradient, which is the sum of B over k, as a map that runs in the loops of the multiplication and
// reads B where that does.
//
// It has the multiplication's sequential loops, and loops of its own over each step's tile of B. Of the tiles
// that share their columns, only the first along m takes part, so each sum has one writer. For the tiling
//
//   walk=oc,kh,kw,ic/loop=p/stage=a,b/threads=oc2/unroll=p4/rows=oc64/columns=ic256/depth=p16
//
// and its 256 threads, the map's is
//
//   walk=oc,kh,kw,ic/loop=p/threads=p16,oc16/unroll=p4/columns=oc8
#pragma once

#include "plan/frame.h"

namespace convjit {

// `source` is the view through which the map reads B. Its m dimensions count the multiplication's tiles.
Result<Frame> bias_sum_frame(const Frame& frame, const View& source);

// Whether the present tile is the first along m.
Expr bias_sum_is_active(const Frame& frame);

// Whether the map can run the k loops again after the multiplication, which keeps it out of a CPU's
// registers.
bool bias_sum_follows(const Frame& frame);

}  // namespace convjit
