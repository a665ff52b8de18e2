// Seeded data for checks and benchmarks. A value depends only on the seed, the argument and the element's
// offset, never on the number of threads.
#pragma once

#include <cstdint>

#include "problem/arguments.h"
#include "problem/case.h"

namespace convjit {

enum class TestData : uint8_t {
  Integers,  // small enough for every sum to be exact in any order
  Reals,     // bell-shaped and using the whole mantissa; for integer types, their whole range
};

// Fills the argument.bytes() at `host`: values in the elements, zeros in block padding, NaN in gaps.
void fill_argument(const Problem& problem, const Argument& argument, TestData data, uint64_t seed, void* host,
                   const GivenValues& values = {});

}  // namespace convjit
