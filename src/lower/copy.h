// Spells out the copies between tensors and buffers.
#pragma once

#include "lower/context.h"

namespace convjit {

// One thread starts a TMA copy. It is a load that ends at the mbarrier `signal`, or without one a store.
void copy_tiles(Context& context, const TmaCopy& copy, const Expr& slot, const Expr& signal = {},
                bool multicast = false);

void copy_by_threads(Context& context, const ThreadCopy& copy, const Crew& crew);

// The same in two halves, between which a thread holds the groups of all its pieces.
using Share = std::vector<std::vector<Expr>>;
Share fetch_share(Context& context, const ThreadCopy& copy, const Crew& crew);
void store_share(Context& context, const ThreadCopy& copy, const Crew& crew, const Share& share);

}  // namespace convjit
