// The host's part of a Program, as plain data: how to launch its kernels at any sizes that they serve. Each
// size is a cell of the tape.
#pragma once

#include <string>
#include <vector>

#include "expr/tape.h"
#include "ir/program.h"

namespace convjit {

// A Kernel without its code. The fields mean what they do there.
struct KernelCall {
  struct Pointer {
    std::string name;
    int argument = 0;
    Cell offset = 0, span = 0;
  };

  std::string name;
  std::vector<Pointer> pointers;
  std::vector<TensorMapOf<Cell>> tensor_maps;
  std::vector<Cell> parameters;
  Cell blocks = 0;
  int threads = 1;
  int64_t shared_bytes = 0;
  int index_bits = 64;
  bool starts_early = false;
};

struct HostProgram {
  Tape tape;
  std::vector<KernelCall> calls;
  Cell workspace_bytes = 0;
};

// Without requirements it serves only the program's present sizes.
HostProgram host_program(const Program& program, const Requirements& requirements = {});

}  // namespace convjit
