// What happens to a finished sum, as one expression that every back end shares: the input scales, the bias,
// the post-ops in order, the dst scale and zero point, and the conversion.
#pragma once

#include <string>

#include "gemm/directions.h"
#include "gemm/gemm.h"
#include "gemm/tensor.h"
#include "problem/problem.h"

namespace convjit {

Epilogue make_epilogue(const Problem& problem, const Indexing& indexing);

// The values of a scale or a zero point, as a vector of one element or of `channels`.
SymbolicTensor quantity_tensor(std::string name, int argument, const Quantity& quantity, int64_t channels,
                               int alignment);

// Its value for `channel`, which is an expression over `dims`.
View quantity_view(const SymbolicTensor& tensor, const Expr& channel, std::span<const Dim> dims);

// Makes `view` an input of the epilogue, and returns its element as `type`.
Expr add_input(Epilogue& epilogue, View view, Scalar type);

}  // namespace convjit
