// What happens to a finished sum, as one expression that every back end shares.
#pragma once

#include "gemm/directions.h"
#include "gemm/gemm.h"
#include "problem/problem.h"

namespace convjit {

Epilogue make_epilogue(const Problem& problem, const Indexing& indexing);

}  // namespace convjit
