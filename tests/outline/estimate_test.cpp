// The estimate of an outline, which the models price, against what the planner finds.
#include "outline/estimate.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "plan/plan.h"
#include "search/search.h"
#include "search/weights_layout.h"
#include "text/batch.h"

namespace convjit {
namespace {

// The layers of the suites, in three directions and both layouts, and with other types and batches.
std::vector<Case> corpus(const Target& target) {
  const std::string type = target.is_cpu() ? "--dt=f32" : "--dt=bf16";
  const std::string variants[] = {
      "--dir=FWD_B,BWD_D,BWD_WB --stag=axb --dtag=axb " + type,
      "--dir=FWD_D,BWD_D,BWD_W --stag=abx --wtag=abx --dtag=abx " + type,
      "--dir=FWD_D,BWD_W --mb=3 --stag=axb --dtag=axb --dt=f32 --attr-fpmath=tf32",
      "--dir=FWD_B --mb=1 --stag=axb --dtag=axb --dt=u8:s8:u8 --attr-post-ops=sum+relu"};
  std::vector<Case> cases;
  for (const std::string& variant : variants) {
    std::vector<std::string> tokens;
    for (const std::string_view token : split(variant, ' ')) tokens.emplace_back(token);
    for (const char* suite :
         {"audio", "depthwise", "diffusion", "grouped", "irregular", "resnet50", "volumetric"})
      tokens.push_back(format("--batch={}/bench/suites/{}.txt", CONVJIT_SOURCE_DIR, suite));
    std::ranges::move(read_cases(tokens), std::back_inserter(cases));
  }
  return cases;
}

// Whether the estimate has the planner's threads, and the same buffers filled in the same ways.
bool agrees(const Problem& problem, const Target& target, const Choice& choice) {
  const Tiling& tiling = choice.candidate.tiling;
  const std::shared_ptr<const Shape> shape = make_shape(problem, tiling.formulation, target, false);
  const Result<Nest> nest = resolve(shape->gemm, tiling);
  const Result<Outlined> outlined = estimate_outline(*shape, tiling, *nest, target);
  const auto plan = std::ranges::find(choice.sequence->plans, shape->gemm.name,
                                      [](const Plan& one) { return one.gemm.name; });
  const auto fill = [](const Placement& buffer) { return buffer.fill.index(); };
  return outlined && outlined->resources.threads.total() == plan->resources.threads.total() &&
         std::ranges::equal(outlined->resources.buffers, plan->resources.buffers, {}, fill, fill) &&
         std::ranges::equal(outlined->outline.demand.buffers, plan->buffers, {}, &BufferDemand::by_tma,
                            &BufferDemand::by_tma);
}

class FirstChoices : public testing::TestWithParam<std::string> {};

TEST_P(FirstChoices, PlanAsEstimated) {
  const Target target = find_target(GetParam());
  std::vector<Case> cases = corpus(target);
  ASSERT_GE(cases.size(), 600);
  // The tilings for dpas are ten times as many.
  if (target.find(MatrixOpcode::Dpas) != nullptr)
    std::erase_if(cases, [i = 0](const Case&) mutable { return i++ % 3 != 0; });
  std::vector<std::string> unplanned;
  std::vector<std::string> misjudged;
  for (const Case& one : cases) {
    const Tiling first = rank_in_layer_layout(one.problem, target, {}, Effort::Quick).best.at(0).tiling;
    const std::string text = format("--tiling={} {}", to_string(first), to_string(one.problem));
    const Result<Choice> choice = plan_candidate(one.problem, target, {}, first);
    if (!choice) unplanned.push_back(format("{}: {}", text, choice.rejection().reason));
    if (choice && !agrees(one.problem, target, *choice)) misjudged.push_back(text);
  }
  EXPECT_LE(unplanned.size(), cases.size() / 200) << join(unplanned, "\n");
  // A misjudged copy costs only some accuracy of the model.
  EXPECT_LE(misjudged.size(), cases.size() / 10) << join(misjudged, "\n");
}

INSTANTIATE_TEST_SUITE_P(Targets, FirstChoices,
                         testing::Values("sm_90a", "sm_80", "xe-hpg", "xe-hpc", "avx512", "avx2"),
                         [](const auto& info) { return join(split(info.param, '-'), "_"); });

}  // namespace
}  // namespace convjit
