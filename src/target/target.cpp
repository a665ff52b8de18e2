#include "target/target.h"

#include <algorithm>
#include <utility>

#include "support/error.h"
#include "support/words.h"

namespace convjit {
namespace {

constexpr int64_t kKiB = 1024;

constexpr MatrixInstruction kMmaSync{.opcode = MatrixOpcode::MmaSync,
                                     .name = "mma.sync",
                                     .rows = 16,
                                     .least_columns = 8,
                                     .most_columns = 8,
                                     .gathers_words = true};

// A dpas has a column for each lane. In dpasw, two sub-groups share the left operand.
constexpr MatrixInstruction kDpas8{.opcode = MatrixOpcode::Dpas,
                                   .name = "dpas",
                                   .rows = 8,
                                   .fewer_rows = true,
                                   .least_columns = 8,
                                   .most_columns = 8,
                                   .tf32 = false};
constexpr MatrixInstruction kDpasw{.opcode = MatrixOpcode::Dpasw,
                                   .name = "dpasw",
                                   .rows = 8,
                                   .least_columns = 16,
                                   .most_columns = 16,
                                   .warps = 2,
                                   .tf32 = false};
constexpr MatrixInstruction kDpas16{.opcode = MatrixOpcode::Dpas,
                                    .name = "dpas",
                                    .rows = 8,
                                    .fewer_rows = true,
                                    .least_columns = 16,
                                    .most_columns = 16};

// dp4a.
std::vector<DotForm> byte_dots(double slots) {
  return {{Scalar::U8, Scalar::S8, slots}, {Scalar::S8, Scalar::S8, slots}, {Scalar::U8, Scalar::U8, slots}};
}

// The limits are those of the smallest chip that the target serves; the rates are an A100's.
Target sm_80() {
  return {.name = "sm_80",
          .family = Family::Cuda,
          .capability = 80,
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
          .load_matrices = true,
          .quick_functions = true,
          .matrices = {kMmaSync},
          .dots = byte_dots(2),
          .cycles_per_us = 1410,
          .memory_bytes_per_us = 1.7e6,
          .fma_per_cycle = 64,
          .matrix_fma_per_cycle = 1024};
}

// The H100 SXM.
Target sm_90a() {
  Target target = sm_80();
  target.name = "sm_90a";
  target.capability = 90;
  target.units = 132;
  target.threads_per_unit = 2048;
  target.shared_bytes = 227 * kKiB;
  target.shared_bytes_per_unit = 228 * kKiB;
  target.near_cache_bytes = 256 * kKiB;
  target.cache_bytes = 50 * kKiB * kKiB;
  target.tma = target.store_matrices = target.trades_registers = target.dependent_launch = true;
  target.clusters = true;
  target.matrices = {kWgmma, kMmaSync};
  target.matrices[1].rate = 0.6;
  target.cycles_per_us = 1755;
  target.memory_bytes_per_us = 3.0e6;
  target.fma_per_cycle = 128;
  target.matrix_fma_per_cycle = 2048;
  return target;
}

// The GeForce RTX 4090.
Target sm_89() {
  Target target = sm_80();
  target.extends = std::exchange(target.name, "sm_89");
  target.capability = 89;
  target.units = 128;
  target.cache_bytes = 72 * kKiB * kKiB;
  target.matrices[0].fp8 = true;
  target.cycles_per_us = 2520;
  target.memory_bytes_per_us = 9e5;
  target.fma_per_cycle = 128;
  target.matrix_fma_per_cycle = 256;
  return target;
}

// The GeForce RTX 5090. Its kernels take nothing that Hopper lacks, and so run on every chip from there on.
Target sm_120() {
  Target target = sm_89();
  target.name = "sm_120";
  target.capability = 90;
  target.units = 170;
  target.cache_bytes = 96 * kKiB * kKiB;
  target.tma = target.store_matrices = target.dependent_launch = true;
  target.cycles_per_us = 2400;
  target.memory_bytes_per_us = 1.6e6;
  return target;
}

Target cpu(std::string name, int vector_bytes, int registers, std::vector<DotForm> dots) {
  dots.push_back(kShortPairs);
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
          .unaligned_vectors = true,
          .dots = std::move(dots),
          .cycles_per_us = 3000,
          .memory_bytes_per_us = 3e4,
          .fma_per_cycle = vector_bytes / 2.0};
}

// Any OpenCL device. Nothing relies on its warps, which only shape tilings; the rates are a mid-range GPU's.
Target plain_opencl() {
  return {.name = "opencl",
          .family = Family::OpenCl,
          .units = 32,
          .lanes = 32,
          .max_threads = 256,
          .threads_per_unit = 1024,
          .shared_bytes = 47 * kKiB,
          .shared_bytes_per_unit = 96 * kKiB,
          .near_cache_bytes = 32 * kKiB,
          .cache_bytes = 4 * kKiB * kKiB,
          .index_bits = 32,
          .has_warps = false,
          .doubles = false,
          .cycles_per_us = 1500,
          .memory_bytes_per_us = 4e5,
          .fma_per_cycle = 64};
}

// On Xe a warp is a sub-group of the narrowest width, in which a hardware register holds 4 bytes of each
// thread, and a unit is a core. This one has 96 execution units.
Target xe_lp() {
  Target target = plain_opencl();
  target.name = "xe-lp";
  target.units = 6;
  target.lanes = 8;
  target.max_threads = 512;
  target.threads_per_unit = 896;
  target.registers = 128;
  target.registers_per_unit = 128 * target.threads_per_unit;
  target.shared_bytes = target.shared_bytes_per_unit = 64 * kKiB;
  target.has_warps = target.block_messages = target.split_barriers = target.steps_indices = true;
  target.dots = byte_dots(1);
  target.cycles_per_us = 1300;
  target.memory_bytes_per_us = 6e4;
  target.fma_per_cycle = 128;
  return target;
}

// The Arc A770.
Target xe_hpg() {
  Target target = xe_lp();
  target.name = "xe-hpg";
  target.units = 32;
  target.max_threads = target.threads_per_unit = 1024;
  target.registers = 256;
  target.small_registers = 128;
  target.registers_per_unit = 128 * target.threads_per_unit;
  target.shared_bytes_per_unit = 128 * kKiB;
  target.cache_bytes = 16 * kKiB * kKiB;
  target.matrices = {kDpas8, kDpasw};
  target.line_prefetches = target.float_atomics = target.bf16_rounding = true;
  target.cycles_per_us = 2100;
  target.memory_bytes_per_us = 5e5;
  target.matrix_fma_per_cycle = 1024;
  return target;
}

// One stack of the Data Center GPU Max 1550.
Target xe_hpc() {
  Target target = xe_hpg();
  target.name = "xe-hpc";
  target.units = 64;
  target.lanes = 16;
  target.shared_bytes = 128 * kKiB;
  target.near_cache_bytes = 256 * kKiB;
  target.cache_bytes = 192 * kKiB * kKiB;
  target.matrices = {kDpas16};
  target.rectangle_messages = true;
  target.cycles_per_us = 1600;
  target.memory_bytes_per_us = 1.2e6;
  target.matrix_fma_per_cycle = 2048;
  return target;
}

// The Arc B580.
Target xe2() {
  Target target = xe_hpc();
  target.name = "xe2";
  target.units = 20;
  target.near_cache_bytes = 128 * kKiB;
  target.cache_bytes = 18 * kKiB * kKiB;
  target.cycles_per_us = 2670;
  target.memory_bytes_per_us = 4e5;
  target.matrix_fma_per_cycle = 1024;
  return target;
}

// The Arc B390, which is part of a processor and shares its memory.
Target xe3() {
  Target target = xe2();
  target.extends = std::exchange(target.name, "xe3");
  target.units = 12;
  target.near_cache_bytes = 256 * kKiB;
  target.cache_bytes = 16 * kKiB * kKiB;
  target.cycles_per_us = 2500;
  target.memory_bytes_per_us = 1.3e5;
  return target;
}

std::vector<Target> all_targets() {
  return {sm_90a(),
          sm_120(),
          sm_89(),
          sm_80(),
          cpu("avx512", 64, 32, {{Scalar::U8, Scalar::S8}, {Scalar::BF16, Scalar::BF16}}),
          cpu("avx2", 32, 16, {}),
          cpu("neon", 16, 32, {{Scalar::S8, Scalar::S8}, {Scalar::U8, Scalar::U8}}),
          xe_lp(),
          xe_hpg(),
          xe_hpc(),
          xe2(),
          xe3(),
          plain_opencl()};
}

}  // namespace

const MatrixInstruction* Target::find(MatrixOpcode opcode) const {
  const auto found = std::ranges::find(matrices, opcode, &MatrixInstruction::opcode);
  return found == matrices.end() ? nullptr : &*found;
}

Target find_target(std::string_view name) {
  for (const Target& target : all_targets()) {
    if (target.name == name) return target;
  }
  const std::vector<std::string> names = target_names();
  const std::vector<std::string_view> known(names.begin(), names.end());
  fail_input("unknown target {}: the targets are {}{}", quote(name), join(names, ", "),
             suggestion(name, known));
}

std::vector<std::string> target_names() {
  std::vector<std::string> names;
  for (const Target& target : all_targets()) names.push_back(target.name);
  return names;
}

}  // namespace convjit
