// Seeded data for checks and benchmarks. A value depends only on the seed, the argument and the element's
// offset, never on the number of threads.
#pragma once

#include <cstdint>
#include <vector>

#include "problem/arguments.h"
#include "problem/case.h"

namespace convjit {

enum class TestData : uint8_t {
  Integers,  // small enough for every sum to be exact in any order
  Reals,     // bell-shaped and using the whole mantissa; for integer types, their whole range
};

// The byte that fills gaps, guard zones and unwritten results: NaN where the type has one.
constexpr uint8_t poison_byte(Scalar type) { return is_float(type) ? 0xFF : 0xA5; }

// One element made of that byte.
constexpr uint64_t poison_pattern(Scalar type) {
  return uint64_t{0x0101010101010101} * poison_byte(type) >> (64 - bits(type));
}

// Well-mixed bits that depend on both numbers (SplitMix64).
constexpr uint64_t random_bits(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Fills the argument.bytes() at `host`: values in the elements, zeros in block padding, NaN in gaps.
void fill_argument(const Problem& problem, const Argument& argument, TestData data, uint64_t seed, void* host,
                   const GivenValues& values = {});

// The dense [oc, ic, 3, 3] values that fill_argument() transforms, where the weights are for Winograd.
std::vector<float> plain_weights(const Problem& problem, TestData data, uint64_t seed,
                                 const GivenValues& values = {});

}  // namespace convjit
