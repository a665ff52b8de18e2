// What lowering returns and every back end runs: kernels, launched in order.
//
// Everything that depends on sizes is an expression over size variables, which creation evaluates. A
// run only supplies addresses. A back end's text depends on no size's value and not on a Pointer's
// `argument` or `offset`, so one binary serves all sizes that meet the variables' ranges and multiples.
#pragma once

#include <string>
#include <vector>

#include "ir/statement.h"
#include "target/tensor_map.h"

namespace convjit {

struct Pointer {
  std::string name;
  int argument = 0;  // which address of a run
  Expr offset = 0;   // bytes added to it: the start of a workspace slice
  Expr span = 0;     // the bytes from there that belong to the tensor
  bool written = false;
};

// An Index argument: `variable` has the value evaluate(value).
struct Parameter {
  Expr variable;
  Expr value;
};

struct Kernel {
  std::string name;
  std::vector<Pointer> pointers;
  std::vector<TensorMap> tensor_maps;
  std::vector<Parameter> parameters;  // made by the passes, after which `body` holds no size variable

  Expr blocks = 1;  // independent of one another, and run in any order; may be 0
  int cluster = 1;  // So many neighbouring blocks run together, and reach one another's shared memory.
  int threads = 1;  // of a block
  Expr block;       // the variable that numbers them from 0
  Expr thread;      // likewise; the constant 0 in blocks of one thread
  Block body;

  int64_t shared_bytes = 0;      // holds anything when a block starts
  int index_bits = 64;           // 32 or 64
  int blocks_per_unit = 1;       // resident blocks that the compiler must leave registers for
  bool starts_early = false;     // may be launched before the previous kernel ends; calls WaitForPrevious
  bool steps_indices = false;    // as in Target
  bool large_registers = false;  // needs more than Target::small_registers
  // It needs nothing of the previous kernel, which has itself waited for all earlier ones. One thread waits
  // before it ends, so that the next kernel need only wait for this one.
  bool independent = false;
};

struct Program {
  std::vector<Kernel> kernels;
  Expr workspace_bytes = 0;
};

}  // namespace convjit
