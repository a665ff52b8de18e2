// Turns plans into a Program. It decides nothing: every choice is in the plan.
#pragma once

#include "ir/passes.h"

namespace convjit {

struct Sequence;

// The kernels have been through the passes.
Program lower(const Sequence& sequence, const PassObserver& observer = {});

}  // namespace convjit
