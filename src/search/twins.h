// The problems whose entries in a tuning table also serve another one.
#pragma once

#include <vector>

#include "problem/problem.h"

namespace convjit {

// The problem itself, and then the same layer as it can also be written and in other types, nearest first.
std::vector<Problem> twins_of(const Problem& problem);

}  // namespace convjit
