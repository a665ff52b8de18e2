// Integer helpers. Divisors are positive.
#pragma once

#include <cstdint>

namespace convjit {

constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// The largest power of two that divides `a`, at most `limit` (a power of two).
constexpr int64_t power_of_two_in(int64_t a, int64_t limit) { return (a | limit) & -(a | limit); }

}  // namespace convjit
