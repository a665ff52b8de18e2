// What one block may use of a GPU's multiprocessor. The planner enforces this, and the model foresees it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "support/arithmetic.h"
#include "target/target.h"

namespace convjit {

constexpr int kGroupThreads = 128;  // the four warps that multiply, or set their registers, together
constexpr int kSchedulers = 4;      // of a multiprocessor; each has its own warps and part of the registers
constexpr int kRegisterGranule = 8;
constexpr int64_t kDriverSharedBytes = 1024;  // that it keeps for each block

// The shared memory of each of `occupancy` resident blocks, if `reserved` more bytes go with each.
inline int64_t shared_budget(const Target& target, int occupancy, int64_t reserved = kDriverSharedBytes) {
  if (target.lanes == 1) return target.shared_bytes;
  return std::min(target.shared_bytes, target.shared_bytes_per_unit / occupancy - reserved);
}

// The registers that a thread starts with, when `occupancy` blocks of `threads` are resident.
inline int register_budget(const Target& target, int threads, int occupancy) {
  if (target.lanes == 1) return target.registers;
  const int64_t warps = round_up(int64_t{threads} / target.lanes * occupancy, kSchedulers);
  const auto share = static_cast<int>(target.registers_per_unit / (warps * target.lanes) / kRegisterGranule *
                                      kRegisterGranule);
  const bool small = share < target.registers && target.small_registers != 0;
  return std::min(share, small ? target.small_registers : target.registers);
}

}  // namespace convjit
