// A range of src's sizes in one word: mb1..8_iw50..50000:8 is batches of 1 to 8, and every eighth width
// from 50.
#pragma once

#include <string_view>

#include "convjit/size_range.hpp"
#include "problem/problem.h"

namespace convjit {

// The keys are mb, id, ih and iw. A dimension that is left out keeps the problem's size.
SizeRange parse_range(std::string_view text, const Problem& problem);

}  // namespace convjit
