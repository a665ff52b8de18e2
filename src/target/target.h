// What the generator may know about a chip: limits, features and rates. Stages ask for these, never for
// the name.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "target/matrix.h"

namespace convjit {

enum class Family : uint8_t { Cuda, Cpu, OpenCl };  // which back end prints it

// A form of instruction::DotProduct, which takes its two types in either order.
struct DotForm {
  Scalar a = Scalar::U8;
  Scalar b = Scalar::S8;
  double slots = 1;  // it takes as long as this many f32 multiply-adds of as many sums
};
// Every CPU has this one, as a multiplication and an addition.
constexpr DotForm kShortPairs{Scalar::S16, Scalar::S16};

struct Target {
  std::string name;  // one of target_names()
  Family family = Family::Cpu;
  std::string extends;  // an older target whose tilings it can all run, if its chips also have that one
  int capability = 0;   // NVIDIA: the least compute capability that runs its code, such as 89

  int units = 1;             // multiprocessors, or threads of the pool
  int lanes = 1;             // threads of a warp
  int max_threads = 1;       // of a block
  int threads_per_unit = 1;  // resident at once
  int vector_bytes = 16;     // of the widest load
  int register_bytes = 4;    // of one register of a thread
  int registers = 255;       // of a thread
  int small_registers = 0;   // if not 0, a thread has either this many or all `registers`
  int registers_per_unit = 65536;
  int64_t shared_bytes = 0;  // of a block
  int64_t shared_bytes_per_unit = 0;
  int64_t near_cache_bytes = 0;  // L1, per unit
  int64_t cache_bytes = 0;       // L2: per core on a CPU, in all on a GPU
  int index_bits = 64;           // the cheapest width of offsets

  bool lane_masks = false;         // a vector access may be partly masked
  bool unaligned_vectors = false;  // a vector access needs no alignment
  bool has_warps = true;           // lanes run in step: instruction::ReadLane and WarpBarrier
  bool signals = false;            // mbarrier: instruction::Signal*
  bool async_copies = false;       // cp.async: instruction::AsyncCopy
  bool tma = false;                // instruction::Tile*
  bool load_matrices = false;      // ldmatrix
  bool store_matrices = false;     // stmatrix
  bool trades_registers = false;   // setmaxnreg: instruction::SetRegisters
  bool clusters = false;           // Kernel::cluster, with instruction::Cluster* and multicast
  bool dependent_launch = false;
  bool quick_functions = false;     // Op::QuickExp and QuickLogistic
  bool doubles = true;              // Every chip of the target has F64 arithmetic.
  bool split_barriers = false;      // instruction::SplitBarrier
  bool block_messages = false;      // instruction::BlockLoad and BlockStore
  bool rectangle_messages = false;  // 2D block messages: instruction::Rectangle*
  bool line_prefetches = false;     // instruction::Prefetch
  bool float_atomics = false;       // OpenCL: an atomic addition of f32 needs no loop
  bool bf16_rounding = false;       // OpenCL: one instruction rounds to bf16
  bool steps_indices = false;       // Multiplying integers is slow, so loops add to what they would multiply.
  std::vector<MatrixInstruction> matrices;  // fastest first
  std::vector<DotForm> dots;

  double cycles_per_us = 0;
  double memory_bytes_per_us = 0;   // in all
  double fma_per_cycle = 0;         // f32, per unit
  double matrix_fma_per_cycle = 0;  // 16-bit, per unit

  // On a CPU a block is one thread, and its shared memory is that thread's scratch memory.
  bool is_cpu() const { return family == Family::Cpu; }
  // That memory also holds the totals of long sums, which are used too seldom to count against the cache.
  int64_t scratch_bytes() const { return 2 * shared_bytes; }
  // Returns null if the target lacks the instruction.
  const MatrixInstruction* find(MatrixOpcode opcode) const;
};

// The typical chip of a target; a back end overwrites the counts with its device's. An unknown name is an
// input error.
Target find_target(std::string_view name);
std::vector<std::string> target_names();

}  // namespace convjit
