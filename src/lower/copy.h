// Spells out the copies between tensors and buffers.
#pragma once

#include "lower/context.h"

namespace convjit {

// For one thread. Without `signal` it is a store.
void copy_tiles(Context& context, const TileCopy& copy, const Expr& slot, const Expr& signal = {});

void copy_by_threads(Context& context, const ThreadCopy& copy, const Crew& crew);

}  // namespace convjit
