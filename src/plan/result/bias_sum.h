// The sum of B over k, as a map that rides in the loops of the multiplication and reads B where that does.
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

#include "plan/plan.h"

namespace convjit {

// Its m dimensions count the multiplication's tiles.
Gemm rider_gemm(const Plan& plan);

// `source` is the view through which the multiplication reads B.
Tiling rider_tiling(const Plan& plan, const View& source);

// Whether the present tile is the first along m.
Expr rider_is_active(const Plan& plan);

// Whether it can take its own turn at the k loops, which keeps it out of a core's registers.
bool rider_follows(const Plan& plan);

}  // namespace convjit
