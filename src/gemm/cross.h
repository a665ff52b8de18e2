// A weight gradient of few channels has a narrow n, which wastes a matrix instruction. The taps along h can
// cross over to B, where they widen n:
//
//   dw[kh, kw] = sum of x[h + kh, w + kw] * dy[h, w] = sum of x[h, w + kw] * dy[h - kh, w]
//
// The zeros around dy are structural, since they meet rows of x that the tap does not reach.
#pragma once

#include "gemm/directions.h"
#include "support/error.h"

namespace convjit {

// `rows` is the size of A along h, as the multiplication sees it.
Result<Indexing> cross_taps(Indexing indexing, const Expr& rows);

}  // namespace convjit
