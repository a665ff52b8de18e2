#include "compile/executable.h"

#include <algorithm>

#include "compile/kernel_cache.h"
#include "support/parallel.h"

namespace convjit {

CompiledProgram::CompiledProgram(const KernelCache& cache, Program lowered) : program(std::move(lowered)) {
  std::vector<LoadedKernel> loaded(program.kernels.size());
  for_each_parallel(loaded.size(), [&](size_t i) {
    loaded[i] = cache.load(program.kernels[i]);
    program.kernels[i].body = Block();
  });
  for (const LoadedKernel& kernel : loaded) {
    modules.push_back(kernel.module);
    registers = std::max(registers, kernel.registers);
    spilled_bytes += kernel.spilled_bytes;
  }
}

Executable::Executable(const KernelCache& cache, Program program)
    : Executable(cache.backend(), CompiledProgram(cache, std::move(program))) {}

Executable::Executable(const Backend& backend, const CompiledProgram& compiled, const SizeValues* sizes)
    : registers_(compiled.registers), spilled_bytes_(compiled.spilled_bytes) {
  const Program program = sizes != nullptr ? with_sizes(compiled.program, *sizes) : compiled.program;
  workspace_bytes_ = evaluate(program.workspace_bytes);
  for (size_t i = 0; i < program.kernels.size(); ++i)
    launches_.push_back(backend.bind(compiled.modules[i], program.kernels[i]));
}

}  // namespace convjit
