// The formula of each post-op, written once for every back end.
#pragma once

#include "expr/expr.h"
#include "problem/attributes.h"

namespace convjit {

// `x` is the value so far, F32 or F64. `operand` has the same type and `condition` is S32; each is undefined
// where the post-op has none.
Expr post_op_value(const PostOp& post_op, const Expr& x, const Expr& operand, const Expr& condition);

}  // namespace convjit
