// A NaN or Inf reaches only the results that depend on it, also where a kernel multiplies by structural
// zeros.
#include <gmock/gmock.h>

#include "gemm/machines.h"

namespace convjit::gemm_test {
namespace {

using testing::HasSubstr;

void drop_repair(Plan& plan) {
  if (plan.output) plan.output->repair.reset();
}

class NonFinite : public OnEachMachine {
 protected:
  void expect_repaired(const std::string& text, const std::string& tiling) const {
    SCOPED_TRACE(text + " --tiling=" + tiling);
    const Case layer = parse_case(text);
    EXPECT_TRUE(is_right(layer, {.tiling = tiling}));
    EXPECT_THAT(verify(layer, {.tiling = tiling}, TestData::NonFinite, drop_repair), HasSubstr(" is "));
  }
};

TEST_P(NonFinite, StaysInItsGroup) {
  for (const std::string sum : {"", "/sum=pieces2", "/sum=atomic2"}) {
    expect_repaired("--dir=fwd --attr-deterministic=false g4mb2ic8oc8iw9kw3pw1",
                    "pack=2/walk=g,n,w/loop=kw,ic/columns=oc4" + sum);
  }
  expect_repaired("--dir=bwd_d --wtag=aBCx4c8b g4mb2ic8oc8iw9kw3pw1",
                  "pack=2/repack=a,b/walk=g,n,w/loop=kw,oc/unroll=ic4");
}

TEST_P(NonFinite, StaysInItsPhase) {
  expect_repaired("--deconv --attr-post-ops=sum mb2ic4oc4iw9kw3sw2", "walk=n,w,oc/loop=kw,ic/unroll=fw2");
  expect_repaired("--dir=bwd_d mb2ic4oc4iw20kw3sw2dw1", "expand/walk=n,w,ic,zw/loop=kw,oc");
}

TEST_P(NonFinite, StaysOutOfAHalosTail) {
  expect_repaired("--dir=fwd mb2ic2oc2iw40kw5pw4", "walk=n,oc,w/loop=ic,kw/stage=a1/unroll=kw4,w4");
  expect_repaired("--dir=bwd_w mb2ic8oc2iw13kw3pw1", "walk=oc,ic/loop=n,w/stage=a1/unroll=w4,kw3");
}

TEST_P(NonFinite, UnderTheDefaultPlans) {
  expect_right(
      "--dt=f32,f16 --dir=fwd,bwd_d,BWD_WB g8mb2ic64oc64ih8kh3ph1 g8mb1ic8oc8iw300kw127pw126 "
      "mb2ic16oc16ih13kh3sh2ph1");
}

TEST_P(NonFinite, ProductsThatAreLeftOutNeedNoRepair) {
  const Problem problem = parse_case("--dir=bwd_d g8mb2ic8oc8ih12kh3sh2ph1").problem;
  const auto repairs = [&](const char* tiling) {
    return choose(problem, target(), {.tiling = tiling}).structural_zeros;
  };
  EXPECT_FALSE(repairs("walk=n,h,w/unroll=kh2,kw2,fh2,fw2/columns=g8"));
  EXPECT_TRUE(repairs("walk=n,h,w,g/unroll=kh2,kw2,fh2/columns=fw2"));
}

CONVJIT_ON_XE_TOO(NonFinite);

}  // namespace
}  // namespace convjit::gemm_test
