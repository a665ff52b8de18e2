// Seeded data for checks and benchmarks. A value depends only on the seed, the argument and the element's
// offset, never on the number of threads.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "layout/runs.h"
#include "problem/arguments.h"

namespace convjit {

enum class TestData : uint8_t {
  Integers,  // small enough for every sum to be exact in any order
  // Bell-shaped and using the whole mantissa; for integer types, their whole range. Where the math mode
  // allows rounding, they lie next to numbers of the narrower type, so that only a wrong rounding moves them
  // far.
  Reals,
  Unrounded,  // the same, with nothing done for the math mode's sake
  NonFinite,  // small integers, with a few NaN and Inf among the activations and gradients
};

constexpr bool is_whole(TestData data) { return data == TestData::Integers || data == TestData::NonFinite; }

// The type that the math mode lets f32 factors be rounded to, if there are any. F16 stands for tf32 too,
// which has as many digits.
std::optional<Scalar> rounded_type(const Problem& problem);

// Whether the activations and gradients can hold a NaN, which must then reach only what depends on it.
bool keeps_nan_local(const Problem& problem);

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

// A random position in a tensor. A quarter of its coordinates lie within four of a border.
Coordinates draw_position(std::span<const int64_t> sizes, uint64_t seed);

// Fills the argument.bytes() at `host`: values in the elements, zeros in block padding, NaN in gaps.
void fill_argument(const Problem& problem, const Argument& argument, TestData data, uint64_t seed, void* host,
                   const GivenValues& values = {});

// The dense [oc, ic, 3, 3] values that fill_argument() transforms, where the weights are for Winograd.
std::vector<float> plain_weights(const Problem& problem, TestData data, uint64_t seed,
                                 const GivenValues& values = {});

}  // namespace convjit
