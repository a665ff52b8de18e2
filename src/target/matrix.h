// The matrix instructions as records. Stages ask a record for its properties, and name its opcode only where
// they spell the instruction or lay out data for it alone.
#pragma once

#include <cstdint>
#include <string_view>

#include "support/scalar.h"

namespace convjit {

enum class MatrixOpcode : uint8_t { Wgmma, MmaSync, Dpas, Dpasw };

enum class Space : uint8_t { Registers, Shared };

// Computes sum += left * right. The left operand has the rows, and the right one the columns.
struct MatrixInstruction {
  static constexpr int kColumnStep = 8;

  MatrixOpcode opcode = MatrixOpcode::MmaSync;
  std::string_view name;
  int rows = 0;
  bool fewer_rows = false;  // It also has forms for every smaller power of two.
  int least_columns = 0;
  int most_columns = 0;
  int depth_bytes = 32;
  int warps = 1;  // how many issue it together
  Space left = Space::Registers;
  Space right = Space::Registers;
  bool asynchronous = false;  // It completes in the background, and must be waited for.
  // All take f16, bf16, s8 and u8. These are the other types, of which tf32 is stored as F32.
  bool tf32 = true;
  bool fp8 = false;
  bool mixed_signs = true;     // It multiplies u8 by s8.
  bool gathers_words = false;  // Its lanes can load 32-bit elements one by one, from any layout.
  double rate = 1;             // its share of Target::matrix_fma_per_cycle

  constexpr bool reads_shared() const { return left == Space::Shared || right == Space::Shared; }
  // Whether threads gather its left operand, while it reads the right one itself.
  constexpr bool gathers() const { return left == Space::Registers && right == Space::Shared; }
  constexpr bool is_systolic() const { return opcode == MatrixOpcode::Dpas || opcode == MatrixOpcode::Dpasw; }
  // Whether it can take an operand that lies in shared memory with m or n innermost.
  constexpr bool reads_across_k(int element_bytes) const {
    return element_bytes == 2 || (element_bytes == 4 && gathers_words);
  }
  // The time that it takes, in the multiply-adds of 16-bit elements that a target's rate counts.
  constexpr double work(int64_t columns) const {
    return static_cast<double>(rows * columns * depth_bytes) / 2 / rate;
  }

  constexpr bool has_rows(int64_t count, Scalar type) const {
    const int least = !fewer_rows ? rows : type == Scalar::F32 ? 2 : 1;
    return count >= least && rows % count == 0;
  }

  constexpr bool has_columns(int64_t columns, Scalar type) const {
    const int step = !is_float(type) && columns > 4 * kColumnStep ? 2 * kColumnStep : kColumnStep;
    return columns >= least_columns && columns <= most_columns && columns % step == 0;
  }

  constexpr bool multiplies(Scalar a, Scalar b) const {
    if (bits(a) == 8 && bits(b) == 8 && is_float(a) == is_float(b))
      return is_float(a) ? fp8 : a == b || mixed_signs;
    return a == b && (a == Scalar::F16 || a == Scalar::BF16 || (a == Scalar::F32 && tf32));
  }
};

constexpr MatrixInstruction kWgmma{.opcode = MatrixOpcode::Wgmma,
                                   .name = "wgmma",
                                   .rows = 64,
                                   .least_columns = 8,
                                   .most_columns = 256,
                                   .warps = 4,
                                   .left = Space::Shared,
                                   .right = Space::Shared,
                                   .asynchronous = true,
                                   .fp8 = true};

// A field of a wgmma descriptor counts such units, in 14 bits.
constexpr int kDescriptorUnit = 16;

constexpr bool is_descriptor_field(int64_t bytes) {
  return bytes >= 0 && bytes % kDescriptorUnit == 0 && bytes < kDescriptorUnit << 14;
}

}  // namespace convjit
