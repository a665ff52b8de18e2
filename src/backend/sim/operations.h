// The pure operations of the bytecode: loops over a warp's registers.
//
// A value lies thread after thread, each thread's lanes together, so an element-wise operation is one
// flat loop. An Index is an exact int64_t, and Bool and 4-bit elements take a byte each.
//
// No operation traps, yet a value that overflowed or is unspecified must not be used. Such an Index is
// kept far outside the kernel's range, and a Bool made from it is kUnknown, until it is masked off or a
// statement uses it and faults.
#pragma once

#include <cstddef>
#include <cstdint>

#include "expr/expr.h"

namespace convjit::sim {

// With these, And and Or of three-valued logic are bitwise.
constexpr uint8_t kFalse = 0;
constexpr uint8_t kUnknown = 1;
constexpr uint8_t kTrue = 3;

// Usable Index values lie in [-limit, limit). The rest of 64 bits is left for the unspecified ones.
constexpr int64_t index_limit(int index_bits) { return int64_t{1} << (index_bits == 32 ? 31 : 56); }
constexpr bool fits(int64_t value, int64_t limit) { return value >= -limit && value < limit; }

struct Operation;
using Compute = void (*)(const Operation& operation, std::byte* registers);

// `out`, `a`, `b` and `c` are byte offsets of registers.
struct Operation {
  Compute compute = nullptr;
  int out = 0;
  int a = 0;
  int b = 0;
  int c = 0;
  int count = 0;
  int64_t x = 0;
  int64_t y = 0;
};

// An element-wise Op on operands of type `scalar`; x is the index limit. Select has a condition per element.
Compute elementwise(Op op, Scalar scalar);
// x and y are the types before and after.
Compute conversion(Scalar from, Scalar to);

void scale_add(const Operation& operation, std::byte* registers);  // Index: out = a + b*x
// `count` copies of b bytes: from a, x bytes apart, to out, y bytes apart.
Compute strided_copy(int bytes);
void fill(const Operation& operation, std::byte* registers);  // `count` times the low b bytes of x
// Between a byte per element and two elements per byte; `count` is the packed bytes.
void pack_nibbles(const Operation& operation, std::byte* registers);
void unpack_nibbles(const Operation& operation, std::byte* registers);

}  // namespace convjit::sim
