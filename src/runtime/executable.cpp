#include "runtime/executable.h"

#include <algorithm>

#include "runtime/engine.h"
#include "support/parallel.h"

namespace convjit {

Executable::Executable(const Engine& engine, const Program& program)
    : workspace_bytes_(evaluate(program.workspace_bytes)) {
  std::vector<LoadedKernel> loaded(program.kernels.size());
  for_each_parallel(loaded.size(), [&](size_t i) { loaded[i] = engine.load(program.kernels[i]); });
  for (size_t i = 0; i < loaded.size(); ++i) {
    launches_.push_back(engine.backend().bind(loaded[i].module, program.kernels[i]));
    registers_ = std::max(registers_, loaded[i].registers);
    spilled_bytes_ += loaded[i].spilled_bytes;
  }
}

}  // namespace convjit
