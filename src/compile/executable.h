// A Program with its kernels compiled, and then with its sizes evaluated.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "expr/sizes.h"

namespace convjit {

class KernelCache;

struct CompiledProgram {
  // Compiles the kernels in parallel.
  CompiledProgram(const KernelCache& cache, Program lowered);

  Program program;  // without the kernels' bodies
  std::vector<std::shared_ptr<const Module>> modules;
  int registers = 0;      // the most of any kernel
  int spilled_bytes = 0;  // over all kernels
};

class Executable {
 public:
  Executable(const KernelCache& cache, Program program);
  // Binds the kernels to `sizes`, or else to those that the program was made with.
  Executable(const Backend& backend, const CompiledProgram& compiled, const SizeValues* sizes = nullptr);

  // `arguments` is indexed by argument::, and is trusted.
  void run(std::span<void* const> arguments, const Queue& queue) const {
    for (const auto& launch : launches_) launch->run(arguments, queue);
  }

  size_t kernels() const { return launches_.size(); }
  int64_t workspace_bytes() const { return workspace_bytes_; }
  int registers() const { return registers_; }
  int spilled_bytes() const { return spilled_bytes_; }

 private:
  std::vector<std::unique_ptr<const Launch>> launches_;
  int64_t workspace_bytes_ = 0;
  int registers_;
  int spilled_bytes_;
};

}  // namespace convjit
