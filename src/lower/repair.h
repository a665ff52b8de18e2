// Keeps a NaN or Inf out of results that do not depend on it.
//
// Packed groups, phases in one tile and the unmasked tail of a halo all multiply real data by structural
// zeros. Where that data is not finite the product is NaN, so the harm always shows. A thread therefore adds
// up its finished sums, which costs one instruction each. If that gives NaN, it computes each of them that is
// NaN again, term by term from the caller's tensors. This needs no workspace, no launch and no other thread.
#pragma once

#include <span>

#include "lower/context.h"

namespace convjit {

// Replaces `pieces`, which are vectors of one type, by their repaired values.
void repair_sums(Context& context, const Repair& repair, std::span<Expr> pieces);

}  // namespace convjit
