// Who fills each buffer, and what a block needs: threads, registers, shared memory and the width of offsets.
#pragma once

#include <optional>

#include "plan/plan.h"

namespace convjit {

std::optional<Rejection> plan_resources(Plan& plan);

}  // namespace convjit
