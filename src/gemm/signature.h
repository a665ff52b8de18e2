// What a formulated problem has in common with the others of its size bucket.
#pragma once

#include <string>
#include <vector>

#include "gemm/formulation.h"

namespace convjit {

struct Signature {
  // Of the Gemms, with each size as its name, range, multiple and typical value. Two problems that differ
  // only in their sizes and strides have the same if later stages can tell them apart only by evaluate().
  std::string digest;
  std::vector<Expr> sizes;  // the variables
};

Signature signature_of(const Problem& problem, const Formulation& formulation, const SizeRule& rule);

}  // namespace convjit
