#include "compile/executable.h"

#include <algorithm>

#include "compile/kernel_cache.h"
#include "support/parallel.h"

namespace convjit {

CompiledProgram compile_program(const KernelCache& cache, const Program& program) {
  std::vector<LoadedKernel> loaded(program.kernels.size());
  for_each_parallel(loaded.size(), [&](size_t i) { loaded[i] = cache.load(program.kernels[i]); });
  CompiledProgram compiled{host_program(program)};
  for (const LoadedKernel& kernel : loaded) {
    compiled.kernels.push_back(kernel.key);
    compiled.modules.push_back(kernel.module);
    compiled.registers = std::max(compiled.registers, kernel.registers);
    compiled.spilled_bytes += kernel.spilled_bytes;
  }
  return compiled;
}

Executable::Executable(const KernelCache& cache, const Program& program)
    : Executable(cache.backend(), compile_program(cache, program)) {}

Executable::Executable(const Backend& backend, const CompiledProgram& compiled, Cells cells)
    : workspace_bytes_(cells[compiled.host.workspace_bytes]),
      registers_(compiled.registers),
      spilled_bytes_(compiled.spilled_bytes) {
  launches_.reserve(compiled.modules.size());
  for (size_t i = 0; i < compiled.modules.size(); ++i)
    launches_.push_back(backend.bind(compiled.modules[i], compiled.host.calls[i], cells));
}

}  // namespace convjit
