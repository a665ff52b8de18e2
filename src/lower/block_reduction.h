// Adds up the sums of the threads of a block that took different slices of k.
#pragma once

#include <span>

#include "lower/context.h"

namespace convjit {

// Leaves the whole sums with the threads that own them.
void reduce_in_block(Context& context, std::span<const Expr> sums, const Crew& team);

}  // namespace convjit
