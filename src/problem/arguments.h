// The tensors that a run of a problem reads and writes, as one list, and the work that it takes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "problem/problem.h"

namespace convjit {

struct Argument {
  int index = 0;     // among argument::
  std::string name;  // "src", "weights scale", "post-op 2's operand"
  TensorFormat format;
  std::vector<int64_t> sizes;  // logical; 1 where an operand is broadcast
  bool written = false;
  bool read = true;  // false for a result, unless a sum post-op reads it

  int64_t elements() const;  // logical
  int64_t bytes() const;     // from the first element to the last, with gaps and padding
};

// Lists the tensors in the order of their indices, without the workspace.
std::vector<Argument> list_arguments(const Problem& problem);

// The logical sizes of a post-op's operand: dst's, or 1 where it is broadcast.
std::vector<int64_t> operand_sizes(const Problem& problem, const TensorFormat& operand);

// argument::kDst, kSrc or kWeights.
int result_argument(const Problem& problem);

// argument::kSrc or kDst for a segment of that tensor, and else `index` itself.
int whole_argument(int index);

// S32 for integer inputs, F64 for f64 and otherwise F32.
Scalar accumulator_type(const Problem& problem);

// The values that text gives to per-tensor scales and zero points, by their argument:: index.
using GivenValues = std::map<int, double>;

// Whether an integer sum has so many products that its inputs can make it overflow s32.
bool sums_outgrow_32_bits(const Problem& problem);

// Two per multiplication, counting taps in the padding but not the zeros that a stride would insert.
int64_t count_flops(const Problem& problem);

// The bytes that must cross the memory bus: every tensor once, less what a wide stride leaves unread.
int64_t count_bytes(const Problem& problem);

}  // namespace convjit
