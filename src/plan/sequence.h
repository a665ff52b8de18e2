// The plans of all kernels of a problem, in the order that they run.
#pragma once

#include <vector>

#include "plan/plan.h"

namespace convjit {

struct Sequence {
  std::vector<Plan> plans;
  Expr workspace_bytes = 0;
};

}  // namespace convjit
