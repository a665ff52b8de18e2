// The two ends of a turn of the k loops: sums may come from the plan's Carry, and go back to it.
#pragma once

#include <functional>
#include <span>

#include "lower/context.h"

namespace convjit {

// sum + left * right. Narrower factors have more lanes, and a sum takes the products of neighbours.
Expr add_products(Builder& b, const Expr& left, const Expr& right, const Expr& sum);

void resume_sums(Context& context, std::span<const Expr> sums);

// After the last turn, gives `store` the sums with their depth added up.
void finish_sums(Context& context, std::span<const Expr> sums,
                 const std::function<void(std::span<const Expr>)>& store);

}  // namespace convjit
