// A tensor as TMA sees it. All lists are innermost first. Expressions are over
// sizes; elements outside `extents` read as zero and are not written.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "expr/expr.h"

namespace convjit {

// Each load walks `pixels` positions through all dimensions but the first, and takes box[0] elements of
// each. Along spatial dimension i it steps from lower[i] to below extent + upper[i].
struct Im2col {
  int pixels = 0;
  std::vector<Expr> lower;
  std::vector<Expr> upper;
};

struct TensorMap {
  std::string name;
  int pointer = 0;  // indexes Kernel::pointers
  int element_bytes = 2;
  bool rounds_to_tf32 = false;  // loads round each f32 to nearest
  std::vector<Expr> extents;
  std::vector<Expr> strides;  // bytes; strides[0] is element_bytes
  std::vector<int> box;       // the elements delivered along each dimension; only box[0] for im2col
  std::vector<int> steps;     // the distance between them, 1 to 8; steps[0] is 1
  int swizzle_bytes = 0;
  std::optional<Im2col> im2col;
};

}  // namespace convjit
