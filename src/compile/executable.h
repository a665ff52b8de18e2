// A Program with its kernels compiled, and then with its sizes evaluated.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace convjit {

class KernelCache;

// But for `modules` it is plain data, which can be stored and needs neither the planner nor a compiler.
struct CompiledProgram {
  HostProgram host;
  std::vector<std::string> kernels;  // for each call, the key of its binary in a KernelCache
  int registers = 0;                 // the most of any kernel
  int spilled_bytes = 0;             // over all kernels
  std::vector<std::shared_ptr<const Module>> modules;
};

// Compiles the kernels in parallel. The program serves its present sizes only, until `host` is replaced.
CompiledProgram compile_program(const KernelCache& cache, const Program& program);

class Executable {
 public:
  Executable(const KernelCache& cache, const Program& program);
  // `cells` are those of the program's tape, once that has run.
  Executable(const Backend& backend, const CompiledProgram& compiled, Cells cells);

  // `arguments` is indexed by argument::, and is trusted.
  void run(std::span<void* const> arguments, const Queue& queue) const {
    for (const auto& launch : launches_) launch->run(arguments, queue);
  }

  size_t kernels() const { return launches_.size(); }
  int64_t workspace_bytes() const { return workspace_bytes_; }
  int registers() const { return registers_; }
  int spilled_bytes() const { return spilled_bytes_; }

 private:
  Executable(const Backend& backend, const CompiledProgram& compiled)
      : Executable(backend, compiled, compiled.host.tape.cells) {}

  std::vector<std::unique_ptr<const Launch>> launches_;
  int64_t workspace_bytes_;
  int registers_;
  int spilled_bytes_;
};

}  // namespace convjit
