// Fusing dimensions of one role into one, so that a tile may cross their boundaries.
//
// Fusing h and w into p turns x[h, w] into x[p / W, p % W]. Where a tensor is dense across the two, its
// axes merge instead and it becomes x[p], which copies can read in wide pieces.
#pragma once

#include <string>
#include <vector>

#include "gemm/gemm.h"
#include "support/error.h"

namespace convjit {

struct Fusion {
  std::string name;
  std::vector<std::string> parts;  // outermost first
  bool operator==(const Fusion&) const = default;
};

Result<Gemm> fuse(Gemm gemm, const Fusion& fusion);

// Fuses every pair of dimensions across which all views are dense.
Gemm fuse_dense(Gemm gemm);

}  // namespace convjit
