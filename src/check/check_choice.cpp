#include "check/check_choice.h"

#include <utility>

#include "compile/kernel_cache.h"
#include "lower/lower.h"

namespace convjit {
namespace {

bool is_narrow(const TensorFormat& format) { return bits(format.type) < 32; }

bool needs_twin(const Problem& problem) {
  return problem.direction == Direction::BackwardWeights && problem.around[kWeights].formula.empty() &&
         (is_narrow(problem.weights) || (problem.bias && is_narrow(*problem.bias)));
}

// Wider results may need more room, in the workspace or on their way out through shared memory.
Choice plan_twin(const Choice& choice, const Target& target, SearchOptions search) {
  Problem problem = choice.problem;
  if (is_narrow(problem.weights)) problem.weights.type = Scalar::F32;
  if (problem.bias && is_narrow(*problem.bias)) problem.bias->type = Scalar::F32;
  search.workspace_limit = SearchOptions().workspace_limit;
  Tiling tiling = choice.candidate.tiling;
  Result<Choice> twin = plan_candidate(problem, target, search, tiling);
  if (!twin && std::exchange(tiling.stage_result, false))
    twin = plan_candidate(problem, target, search, tiling);
  if (!twin) fail_internal("the tiling does not fit f32 gradients: {}", twin.rejection().reason);
  return std::move(*twin);
}

}  // namespace

CheckResult check_choice(const KernelCache& cache, const Target& target, const SearchOptions& search,
                         const Choice& choice, const Executable& executable, const RunExecutable& run,
                         const CheckOptions& options) {
  const auto runner = [&](const Executable& kernels) -> RunConvolution {
    return [&](std::span<void* const> arguments) { run(kernels, arguments); };
  };
  CheckResult result = check_convolution(cache.backend(), choice.problem, executable.workspace_bytes(),
                                         runner(executable), options);
  if (!result.passed() || !needs_twin(choice.problem)) return result;

  const Choice twin = plan_twin(choice, target, search);
  const Executable kernels(cache, lower(*twin.sequence));
  result = PreparedCheck(cache.backend(), twin.problem, TestData::Integers, options)
               .verify(kernels.workspace_bytes(), runner(kernels));
  if (!result.passed()) result.failure = "with f32 gradients " + result.failure;
  return result;
}

}  // namespace convjit
