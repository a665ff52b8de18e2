// Residuals that reach the epilogue through shared memory.
#include "backend/sim/backend.h"
#include "schemes/tiling_kinds.h"

namespace convjit {
namespace {

constexpr const char* kForward = "--dir=FWD_B --stag=nhwc --wtag=ohwi --dtag=nhwc ";
constexpr const char* kPlain = "fuse=p:n+h+w/walk=p,oc/loop=ic/stage=a,b/unroll=ic2/";

Result<Choice> plan(const std::string& layer, const std::string& tiling) {
  Target target = find_target("sm_90a");
  target.units = 1;  // so that every ring wraps
  return plan_candidate(parse_case(kForward + layer).problem, target, {}, parse_tiling(tiling));
}

TEST(StagedResiduals, AreRightInEitherOrientationAndInPlace) {
  const KernelCache cache(make_sim_backend(find_target("sm_90a"), 1));
  for (const char* post_ops : {"add:bf16:per_tensor:nhwc+relu", "sum", "mul:f32:per_tensor:nhwc+sum"}) {
    const std::string layer = format("--dt=bf16 --attr-post-ops={} mb2ic32oc72ih11kh1", post_ops);
    for (const char* inner : {"rows=p64/columns=oc64/depth=ic16/stage=c,r1",
                              "rows=oc64/columns=p32/depth=ic16/stage=c,r2/teams=2",
                              "threads=p2/rows=p64/columns=oc24/depth=ic16/stage=r3"}) {
      const Result<Choice> choice = plan(layer, kPlain + std::string(inner));
      ASSERT_TRUE(choice) << inner << ": " << choice.rejection().reason;
      expect_choice_right(cache, *choice);
    }
  }
}

TEST(StagedResiduals, AreRefusedWithAReason) {
  const auto reason = [](const char* post_ops, const char* schedule) {
    return plan(format("--dt=bf16 --attr-post-ops={} mb2ic64oc64ih11kh1", post_ops),
                format("{}rows=p64/columns=oc64/depth=ic16/{}", kPlain, schedule))
        .rejection()
        .reason;
  };
  EXPECT_EQ(reason("add:f32:per_oc", "stage=r1"), "the epilogue has no residual to stage");
  EXPECT_EQ(reason("sum", "stage=r3/teams=2"),
            "a residual's ring has at most 8 slots, as many for each team");
}

}  // namespace
}  // namespace convjit
