#include "target/target.h"

#include "support/error.h"

namespace convjit {
namespace {

constexpr int64_t kKiB = 1024;

// The limits are those of the smallest chip that the target serves; the rates are an A100's.
Target sm_80() {
  return {.name = "sm_80",
          .family = Family::Cuda,
          .units = 108,
          .lanes = 32,
          .max_threads = 1024,
          .threads_per_unit = 1536,
          .shared_bytes = 99 * kKiB,
          .shared_bytes_per_unit = 100 * kKiB,
          .near_cache_bytes = 128 * kKiB,
          .cache_bytes = 40 * kKiB * kKiB,
          .index_bits = 32,
          .signals = true,
          .async_copies = true,
          .warp_multiply = true,
          .cycles_per_us = 1410,
          .memory_bytes_per_us = 1.7e6,
          .fma_per_cycle = 64,
          .matrix_fma_per_cycle = 1024};
}

// The H100 SXM.
Target sm_90a() {
  Target target = sm_80();
  target.name = "sm_90a";
  target.units = 132;
  target.threads_per_unit = 2048;
  target.shared_bytes = 227 * kKiB;
  target.shared_bytes_per_unit = 228 * kKiB;
  target.near_cache_bytes = 256 * kKiB;
  target.cache_bytes = 50 * kKiB * kKiB;
  target.tile_copies = true;
  target.group_multiply = true;
  target.dependent_launch = true;
  target.cycles_per_us = 1755;
  target.memory_bytes_per_us = 3.0e6;
  target.fma_per_cycle = 128;
  target.matrix_fma_per_cycle = 2048;
  return target;
}

Target cpu(std::string name, int vector_bytes, int registers) {
  return {.name = std::move(name),
          .units = 8,
          .vector_bytes = vector_bytes,
          .register_bytes = vector_bytes,
          .registers = registers,
          .registers_per_unit = registers,
          .shared_bytes = 2048 * kKiB,
          .shared_bytes_per_unit = 2048 * kKiB,
          .near_cache_bytes = 32 * kKiB,
          .cache_bytes = 1024 * kKiB,
          .lane_masks = true,
          .cycles_per_us = 3000,
          .memory_bytes_per_us = 3e4,
          .fma_per_cycle = vector_bytes / 2.0};
}

std::vector<Target> all_targets() {
  return {sm_90a(), sm_80(), cpu("avx512", 64, 32), cpu("avx2", 32, 16), cpu("neon", 16, 32)};
}

}  // namespace

Target find_target(std::string_view name) {
  for (const Target& target : all_targets()) {
    if (target.name == name) return target;
  }
  fail_input("unknown target '{}': the targets are {}", name, join(target_names(), ", "));
}

std::vector<std::string> target_names() {
  std::vector<std::string> names;
  for (const Target& target : all_targets()) names.push_back(target.name);
  return names;
}

}  // namespace convjit
