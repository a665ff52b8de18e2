// The number types of tensors and of the IR, and their conversion on the host.
#pragma once

#include <cstdint>
#include <string_view>

namespace convjit {

enum class Scalar : uint8_t {
  F64,
  F32,
  F16,
  BF16,
  E4M3,
  E5M2,
  E2M1,  // two to a byte, the first in the low nibble
  E8M0,  // a power of two, for scales only
  S32,
  S16,
  S8,
  U8,
  Bool,   // IR only
  Index,  // IR only: a signed integer as wide as its kernel's `index_bits`
};

constexpr int bits(Scalar type) {
  switch (type) {
    case Scalar::F64:
    case Scalar::Index: return 64;
    case Scalar::F32:
    case Scalar::S32: return 32;
    case Scalar::F16:
    case Scalar::BF16:
    case Scalar::S16: return 16;
    case Scalar::E2M1: return 4;
    case Scalar::Bool: return 1;
    default: return 8;
  }
}

// Rounded up to whole bytes.
constexpr int bytes(Scalar type) { return (bits(type) + 7) / 8; }
constexpr bool is_float(Scalar type) { return type <= Scalar::E8M0; }

// "f32", "bf16", "f8_e4m3", ...
constexpr std::string_view name(Scalar type) {
  constexpr std::string_view kNames[] = {"f64",  "f32", "f16", "bf16", "f8_e4m3", "f8_e5m2", "f4_e2m1",
                                         "e8m0", "s32", "s16", "s8",   "u8",      "bool",    "index"};
  return kNames[static_cast<int>(type)];
}

// The bit pattern nearest to `value`: one rounding, ties to even, subnormals kept. Integers, fp8 and fp4
// saturate (infinities too), and NaN gives integer 0.
uint64_t encode(Scalar type, double value);
double decode(Scalar type, uint64_t pattern);

}  // namespace convjit
