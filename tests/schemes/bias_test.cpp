// The bias gradient, summed inside the kernel of the weight gradient.
#include <gmock/gmock.h>

#include <set>

#include "check/check.h"
#include "compile/build.h"
#include "compile/devices.h"
#include "compile/kernel_cache.h"
#include "lower/lower.h"
#include "plan/plan.h"
#include "text/batch.h"

namespace convjit {
namespace {

class FusedBias : public testing::TestWithParam<std::pair<const char*, const char*>> {};

TEST_P(FusedBias, IsRightUnderEveryReduction) {
  const KernelCache cache(open_device(GetParam().first, GetParam().second).backend);
  Target target = cache.backend().target();
  target.units = 5;
  // Tails in every dimension; channels first; groups; and a dst that repeats along its pixels.
  for (const Case& tested :
       parse_cases("--dir=BWD_WB --dt=bf16:f32:bf16 --attr-deterministic=false --stag=axb --dtag=axb "
                   "mb3ic72oc88_iw45kw3pw1 "
                   "--stag=abx --dtag=abx mb2ic16oc24_ih8kh1 --stag=axb --dtag=axb g6mb2ic24oc48_iw40kw3 "
                   "--dtag=any --strides=::0x1x0 mb3ic32oc32_iw50kw1")) {
    std::set<Reduction> checked;
    for (const Candidate& candidate : rank_candidates(tested.problem, target, {})) {
      Tiling tiling = candidate.tiling;
      if (!tiling.formulation.bias) continue;
      for (const Reduction reduction :
           {Reduction::Whole, Reduction::Pieces, Reduction::Stream, Reduction::Atomic}) {
        if (checked.contains(reduction)) continue;
        tiling.reduction = reduction;
        tiling.batches = reduction == Reduction::Stream && !target.is_cpu() ? 2 : 1;
        const Result<Choice> choice = plan_candidate(tested.problem, target, {}, tiling);
        if (!choice) continue;
        checked.insert(reduction);
        const Executable executable(cache, lower(*choice->sequence));
        PreparedCheck check(cache.backend(), choice->problem, TestData::Integers);
        const auto run = [&](std::span<void* const> arguments) { executable.run(arguments, {}); };
        EXPECT_EQ(check.verify(executable.workspace_bytes(), run).failure, "")
            << replay_line(tested.problem, to_string(tiling));
      }
    }
    EXPECT_GE(checked.size(), 3) << to_string(tested.problem);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, FusedBias,
                         testing::Values(std::pair("cpu", ""), std::pair("sim", "sm_90a"),
                                         std::pair("sim", "sm_80"), std::pair("sim", "xe-hpg"),
                                         std::pair("sim", "xe-hpc"), std::pair("sim", "opencl")));

TEST(BiasGradient, TakesNoKernelOfItsOwnOnceFused) {
  const std::string layer = "--dt=bf16 --stag=nhwc --wtag=ohwi --dtag=nhwc mb2ic64oc64_ih14kh3ph1";
  const std::string tiling =
      "fuse=p:n+h+w/walk=kh,kw/loop=p/stage=a,b/unroll=p2/rows=oc64/columns=ic64/depth=p16";
  const auto plan = [&](const std::string& options, const std::string& text) {
    return plan_candidate(parse_case(options + " " + layer).problem, find_target("sm_90a"), {},
                          parse_tiling(text));
  };
  EXPECT_EQ(plan("--dir=BWD_WB", "bias/" + tiling)->sequence->plans.size(), 1);
  EXPECT_GT(plan("--dir=BWD_WB", tiling)->sequence->plans.size(), 1);
  EXPECT_THAT(plan("--dir=bwd_w", "bias/" + tiling).rejection().reason,
              testing::HasSubstr("no bias gradient"));
  EXPECT_THAT(plan("--deconv --dir=BWD_WB", "bias/" + tiling).rejection().reason,
              testing::HasSubstr("transposed"));
}

}  // namespace
}  // namespace convjit
