// Checks the kernels of a choice, and for a narrow weight gradient also their twins.
//
// A gradient sums so many pixels that rounding it to 16 bits can hide a missing one. Its twin has the same
// tiling, layouts and inputs, and f32 results, which the exact pass holds to the last product.
#pragma once

#include <functional>
#include <span>

#include "check/check.h"
#include "compile/executable.h"
#include "search/search.h"

namespace convjit {

// Runs an executable on the default queue.
using RunExecutable = std::function<void(const Executable&, std::span<void* const> arguments)>;

// `executable` is `choice` compiled, and `target` and `search` are what it was planned with.
CheckResult check_choice(const KernelCache& cache, const Target& target, const SearchOptions& search,
                         const Choice& choice, const Executable& executable, const RunExecutable& run,
                         const CheckOptions& options = {});

}  // namespace convjit
