// The things that a thread can be.
#pragma once

#include "lower/context.h"

namespace convjit {

// Fills the rings that belong to producer set `number`.
void produce(Context& context, int number, const Crew& crew);

// Multiplies and stores. `warp` is the same in all lanes of a warp, provably.
void consume(Context& context, const Expr& warp, const Expr& lane);

// Applies the operands' formulas to what TMA has copied.
void transform(Context& context, const Crew& crew);

}  // namespace convjit
