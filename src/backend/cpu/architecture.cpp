#include "backend/cpu/architecture.h"

#include "support/error.h"

namespace convjit::cpu {

const Architecture& architecture(const Target& target) {
  static constexpr Architecture kArchitectures[] = {
      {.target = "avx512",
       .triple = "x86_64-unknown-linux-gnu",
       .processor = "x86-64-v4",
       .masked_element_bytes = 1,
       .fast_masked_stores = true,
       .vector_constraint = "v"},
      {.target = "avx2",
       .triple = "x86_64-unknown-linux-gnu",
       .processor = "x86-64-v3",
       .masked_element_bytes = 4,
       .vector_constraint = "x"},
      {.target = "neon",
       .triple = "aarch64-unknown-linux-gnu",
       .processor = "generic",
       .float_minimum = true,
       .vector_constraint = "w"},
  };
  for (const Architecture& candidate : kArchitectures) {
    if (candidate.target == target.name) return candidate;
  }
  fail_input("target: {} is not a CPU target; those are avx512, avx2 and neon", target.name);
}

}  // namespace convjit::cpu
