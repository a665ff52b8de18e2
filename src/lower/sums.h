// The two ends of a turn of the k loops: sums may come from the plan's Carry, and go back to it.
#pragma once

#include <functional>
#include <span>

#include "lower/context.h"

namespace convjit {

// Adds the dot product to `sum`. If that flips its left factor, `excess` may be defined and is added to too.
void add_dot_product(Builder& b, const Dot& dot, const Expr& left, const Expr& right, const Expr& sum,
                     const Expr& excess);

void resume_sums(Context& context, std::span<const Expr> sums);

// After the last turn, gives `store` the sums with their depth added up.
void finish_sums(Context& context, std::span<const Expr> sums,
                 const std::function<void(std::span<const Expr>)>& store);

}  // namespace convjit
