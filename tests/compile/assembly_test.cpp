// The kernels chosen for the benchmark layers must assemble with no spill, no serialised wgmma and no
// ignored setmaxnreg. Each of those costs much speed and changes no result, so no other test would notice.
// The benchmarks run on sm_90a; kernels for sm_80 need only assemble.
#include <gtest/gtest.h>

#include <set>
#include <tuple>

#include "backend/cuda/assembler.h"
#include "backend/cuda/backend.h"
#include "compile/build.h"
#include "lower/lower.h"
#include "text/batch.h"

namespace convjit::cuda_test {
namespace {

// The suite, the target and the activations' layout.
class BenchmarkKernels : public testing::TestWithParam<std::tuple<std::string, std::string, std::string>> {};

TEST_P(BenchmarkKernels, AssembleCleanly) {
  if (!has_assembler()) GTEST_SKIP() << kNoAssembler;
  const auto& [suite, target_name, tag] = GetParam();
  const Target target = find_target(target_name);
  const std::vector<std::string> tokens{
      "--dir=FWD_D",   "--dt=bf16",
      "--stag=" + tag, "--wtag=" + std::string(tag == "nhwc" ? "ohwi" : "oihw"),
      "--dtag=" + tag, format("--batch={}/bench/suites/{}.txt", CONVJIT_SOURCE_DIR, suite)};
  const std::vector<Case> layers = read_cases(tokens);
  ASSERT_FALSE(layers.empty());
  std::set<std::string> seen;
  for (const Case& layer : layers) {
    const Choice choice = select_plan(layer.problem, target, "", {});
    for (const Kernel& kernel : lower(*choice.sequence).kernels) {
      const auto [source, is_new] = seen.insert(cuda::print_ptx(kernel, target));
      if (!is_new) continue;
      const Assembled result = assemble(*source, target.name);
      EXPECT_TRUE(result.succeeded && (target.name != "sm_90a" || is_clean(result.log)))
          << format("--target={} --tiling='{}' {}\n{}", target.name, to_string(choice.candidate.tiling),
                    to_string(layer.problem), result.log);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Suites, BenchmarkKernels,
                         testing::Combine(testing::Values("resnet50", "audio", "depthwise", "diffusion",
                                                          "grouped", "irregular", "volumetric"),
                                          testing::Values("sm_90a", "sm_80"),
                                          testing::Values("nhwc", "nchw")),
                         [](const auto& info) {
                           return format("{}_{}_{}", std::get<0>(info.param), std::get<1>(info.param),
                                         std::get<2>(info.param));
                         });

}  // namespace
}  // namespace convjit::cuda_test
