#include "runtime/executable.h"

#include <algorithm>

#include "runtime/engine.h"
#include "support/parallel.h"

namespace convjit {

Compiled::Compiled(const Engine& engine, Program lowered) : program(std::move(lowered)) {
  std::vector<LoadedKernel> loaded(program.kernels.size());
  for_each_parallel(loaded.size(), [&](size_t i) {
    loaded[i] = engine.load(program.kernels[i]);
    program.kernels[i].body = Block();
  });
  for (const LoadedKernel& kernel : loaded) {
    modules.push_back(kernel.module);
    registers = std::max(registers, kernel.registers);
    spilled_bytes += kernel.spilled_bytes;
  }
}

Executable::Executable(const Engine& engine, Program program)
    : Executable(engine.backend(), Compiled(engine, std::move(program))) {}

Executable::Executable(const Backend& backend, const Compiled& compiled, const SizeValues* sizes)
    : registers_(compiled.registers), spilled_bytes_(compiled.spilled_bytes) {
  const Program program = sizes != nullptr ? with_sizes(compiled.program, *sizes) : compiled.program;
  workspace_bytes_ = evaluate(program.workspace_bytes);
  for (size_t i = 0; i < program.kernels.size(); ++i)
    launches_.push_back(backend.bind(compiled.modules[i], program.kernels[i]));
}

}  // namespace convjit
