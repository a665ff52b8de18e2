// Random problems and tilings, drawn through RapidCheck so that a failure shrinks.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "problem/problem.h"
#include "search/options.h"
#include "target/target.h"

namespace convjit {

// Runs a property `draws` times from a fixed seed. CONVJIT_TEST_DRAWS and CONVJIT_TEST_SEED lengthen and
// shard that, and CONVJIT_TEST_SHRINK=1 shrinks a failure.
testing::AssertionResult check_draws(const std::function<void()>& property, int draws);

Problem draw_problem();
SearchOptions draw_options();

// A tiling that may or may not be legal: a scheme's, a scheme's with changes, or one from nothing.
std::string draw_tiling(const Problem& problem, const Target& target, const SearchOptions& options);

}  // namespace convjit
