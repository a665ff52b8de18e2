// Elementary functions of F32 and F64 values, expanded into the operations of expr.h so that every back end
// computes the same bits. They have no branches, work lane by lane, pass NaN on, and are accurate to a few
// units in the last place. Where a result falls below the smallest normal number it may be zero.
#pragma once

#include "expr/expr.h"

namespace convjit::functions {

// `value` as a constant of the type of `like`.
Expr number(const Expr& like, double value);

Expr abs(const Expr& x);
Expr is_nan(const Expr& x);
// An F32 whose top 19 bits are the tf32 number nearest to x, with ties to even. The other bits are
// unspecified, since matrix instructions ignore them.
Expr round_for_tf32(const Expr& x);

Expr floor(const Expr& x);
Expr exp(const Expr& x);
// e^x - 1, for x <= 0.
Expr expm1_negative(const Expr& x);
Expr log(const Expr& x);
// This follows C's pow. Its relative error grows with |exponent * log x|.
Expr pow(const Expr& x, double exponent);
Expr tanh(const Expr& x);
// 1 / (1 + e^-x)
Expr logistic(const Expr& x);
// log(1 + e^x)
Expr softplus(const Expr& x);
Expr tanh_of_softplus(const Expr& x);
// The chance that a standard normal number is below x. Its relative error in the lower tail grows with x^2.
Expr normal_distribution(const Expr& x);
Expr erf(const Expr& x);
Expr quick_erf(const Expr& x);  // of an F32, within 5e-6 of the result
// Their error is a few units in the last place of 1, while |x| is below 10^6, or 10^14 for an F64. Far beyond
// that the result is any number from -1 to 1.
Expr sin(const Expr& x);
Expr cos(const Expr& x);

// Replaces the quick operations in `e` by the functions above, for a target that lacks them.
Expr without_quick_functions(const Expr& e);

}  // namespace convjit::functions
