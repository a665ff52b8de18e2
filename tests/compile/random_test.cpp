// Any legal tiling of any problem gives the reference's result.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>

#include "check/check_choice.h"
#include "compile/devices.h"
#include "compile/executable.h"
#include "compile/kernel_cache.h"
#include "compile/random_draws.h"
#include "lower/lower.h"
#include "plan/plan.h"
#include "search/search.h"
#include "text/case.h"

namespace convjit {
namespace {

// The simulator would take minutes over a large problem in tiny tiles.
bool is_too_slow(const Choice& choice) {
  constexpr int64_t kMostSteps = 400'000;
  return std::ranges::any_of(choice.sequence->plans, [](const Plan& plan) {
    const int64_t warps = plan.resources.threads.per_team / plan.target.lanes;
    return !plan.target.is_cpu() &&
           plan.nest.turns(0, plan.nest.body_level) * plan.nest.count(Binding::Unroll) * warps > kMostSteps;
  });
}

Choice draw_choice(const Problem& problem, const Target& target, const SearchOptions& options) {
  for (int attempt = 0; attempt < 10; attempt++) {
    const std::string tiling = draw_tiling(problem, target, options);
    RC_LOG() << "trying --tiling=" << tiling << "\n";
    Result<Choice> choice = plan_candidate(problem, target, options, parse_tiling(tiling));
    if (choice && !is_too_slow(*choice)) return std::move(*choice);
  }
  return choose(problem, target, options);
}

void check_one_draw(const KernelCache& cache, bool simulated, const Problem& problem) {
  SearchOptions options = draw_options();
  // Reductions need a workspace.
  const std::vector<formula::Term>& terms = problem.around[result_of(problem)].formula.terms;
  if (std::ranges::any_of(terms, formula::is_reduction, &formula::Term::function))
    options.workspace_limit = SearchOptions().workspace_limit;
  RC_LOG() << (options.exact_sizes ? "--exact-sizes " : "")
           << (options.structural_zeros ? "" : "--no-structural-zeros ") << to_string(problem) << "\n";
  // With few multiprocessors, small problems too have blocks that walk several tiles.
  Target target = cache.backend().target();
  if (simulated || *rc::gen::arbitrary<bool>()) target.units = *rc::gen::element(1, 2, 3, 7);
  RC_LOG() << target.units << " units\n";
  const Choice choice = draw_choice(problem, target, options);
  RC_LOG() << "running --tiling=" << to_string(choice.candidate.tiling) << "\n";
  RC_ASSERT(choice.workspace_bytes <= options.workspace_limit);
  const Executable executable(cache, lower(*choice.sequence));
  const CheckResult result = check_choice(
      cache, target, options, choice, executable,
      [](const Executable& kernels, std::span<void* const> arguments) { kernels.run(arguments, {}); });
  RC_ASSERT(result.failure == std::string());
}

struct Where {
  const char* device;
  const char* target;
  int draws;
};

class RandomTilings : public testing::TestWithParam<Where> {
 protected:
  static void check(Problem (*draw)(), int draws) {
    const std::string_view device = GetParam().device;
    if (device == "cuda" && !find_devices().names.front().starts_with("cuda"))
      GTEST_SKIP() << "there is no NVIDIA GPU";
    if (device == "opencl" && !find_devices().names.back().starts_with("opencl"))
      GTEST_SKIP() << "there is no OpenCL device";
    const OpenDevice open = open_device(device, GetParam().target);
    const KernelCache cache(open.backend);
    EXPECT_TRUE(check_draws([&] { check_one_draw(cache, open.simulated, draw()); }, draws));
  }
};

TEST_P(RandomTilings, AgreeWithTheReference) { check(draw_problem, GetParam().draws); }
TEST_P(RandomTilings, AgreeWithTheReferenceWhenFused) { check(draw_fused_problem, GetParam().draws / 2); }

INSTANTIATE_TEST_SUITE_P(Devices, RandomTilings,
                         testing::Values(Where{"cpu", "", 200}, Where{"sim", "sm_90a", 300},
                                         Where{"sim", "sm_80", 60}, Where{"sim", "sm_89", 20},
                                         Where{"sim", "sm_120", 40}, Where{"cuda", "", 200},
                                         Where{"cuda", "sm_120", 50}, Where{"cuda", "sm_89", 50},
                                         Where{"cuda", "sm_80", 50}, Where{"sim", "xe-lp", 30},
                                         Where{"sim", "xe-hpg", 80}, Where{"sim", "xe-hpc", 120},
                                         Where{"sim", "xe2", 20}, Where{"sim", "xe3", 20},
                                         Where{"sim", "opencl", 30}, Where{"opencl", "opencl", 8}),
                         [](const auto& info) {
                           std::string name = format("{}_{}", info.param.device,
                                                     *info.param.target != 0 ? info.param.target : "best");
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

}  // namespace
}  // namespace convjit
