// Random problems and tilings, for check_draws().
#pragma once

#include <string>

#include "draws.h"
#include "problem/problem.h"
#include "search/options.h"
#include "target/target.h"

namespace convjit {

Problem draw_problem();
// One of those, with formulas, segments, a padding mode or upsampling.
Problem draw_fused_problem();
SearchOptions draw_options();

// A tiling that may or may not be legal: a scheme's, a scheme's with changes, or one from nothing.
std::string draw_tiling(const Problem& problem, const Target& target, const SearchOptions& options);

}  // namespace convjit
