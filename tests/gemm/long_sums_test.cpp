// Sums of very many terms: floats keep their bound, and integers are exact.
#include <gmock/gmock.h>

#include "gemm/machines.h"
#include "problem/arguments.h"

namespace convjit::gemm_test {
namespace {

using testing::HasSubstr;

class LongSums : public OnEachMachine {
 protected:
  // Equal terms round alike, so their errors add up where random ones would cancel.
  static Case with_constants(const std::string& text, double activations, double weights) {
    Case layer = parse_case(text);
    layer.values[argument::kSrc] = layer.values[argument::kDst] = activations;
    layer.values[argument::kWeights] = weights;
    return layer;
  }
};

TEST_P(LongSums, FloatsKeepTheirBoundInEveryDirection) {
  for (const char* text :
       {"--dir=BWD_WB --stag=axb --dtag=axb mb2ic3oc4ih256kh1", "--dir=BWD_WB mb1ic1oc1iw200000kw2",
        "--dir=fwd mb1ic2oc1ih256kh256", "--dir=bwd_d mb1ic1oc100000iw1kw1",
        "--dir=BWD_WB --deconv --dt=bf16:f32:bf16 mb1ic1oc1iw100000kw2sw2"}) {
    for (const int64_t limit : {int64_t{0}, SearchOptions().workspace_limit})
      EXPECT_EQ(verify(with_constants(text, 0.7, 0.3), {.workspace_limit = limit}, TestData::Reals), "")
          << text;
  }
}

TEST_P(LongSums, OneAccumulatorNeedsItsTotals) {
  const Case layer = with_constants("--dir=bwd_w mb1ic1oc1ih400kh1", 0.7, 0);
  for (const char* tiling : {"loop=h,w", "fuse=p:h+w/loop=p", "loop=h,w/sum=pieces2"}) {
    EXPECT_EQ(verify(layer, {.tiling = tiling}, TestData::Reals), "") << tiling;
    EXPECT_THAT(verify(layer, {.tiling = tiling}, TestData::Reals, [](Plan& plan) { plan.totals.reset(); }),
                HasSubstr("expected"))
        << tiling;
  }
}

TEST_P(LongSums, WaitingSumsHaveTotalsToo) {
  if (!target().is_cpu()) GTEST_SKIP() << "only a core lets sums wait between the turns of a k loop";
  const Case layer = with_constants("--dir=BWD_WB mb3ic2oc16ih200kh2", 0.7, 0);
  for (const char* tiling :
       {"bias/loop=n,h,kh,kw,ic,w/columns=oc16", "loop=n,h,w,kh,kw,ic,w4/columns=oc16",
        "loop=n,kh,kw,ic,h,w/columns=oc16", "loop=n,h,kh,kw,ic,w/columns=oc16/sum=pieces2"}) {
    EXPECT_EQ(verify(layer, {.tiling = tiling}, TestData::Reals), "") << tiling;
    EXPECT_TRUE(is_right(parse_case("--dir=BWD_WB mb3ic2oc16ih40kh2"), {.tiling = tiling}));
  }
}

TEST_P(LongSums, TensorCoresAddInBlocks) {
  if (target().matrix_fma_per_cycle == 0) GTEST_SKIP() << "the target has no matrix instruction";
  const Case layer =
      parse_case("--dir=BWD_WB --dt=bf16:f32:bf16 --stag=axb --dtag=axb mb1ic32oc32iw70000kw1");
  const SearchOptions whole{.workspace_limit = 0};
  const Plan plan = choose(layer.problem, target(), whole).sequence->plans.at(0);
  EXPECT_TRUE(plan.totals || !plan.matrix() || plan.outline.slices.count > 1);
  EXPECT_EQ(verify(layer, whole, TestData::Integers), "");
}

TEST_P(LongSums, IntegersAreExactAndSaturateOnlyWhenStored) {
  struct Extreme {
    const char* types;
    double activations;
    double weights;
  };
  for (const auto& [types, activations, weights] : {Extreme{"u8:u8:f32", 255, 255},
                                                    {"u8:u8:s32", 220, 220},
                                                    {"u8:s8:s32", 255, -128},
                                                    {"u8:s8:s32", 100, -128},
                                                    {"s8:s8:bf16", -128, -128},
                                                    {"s8:u8:s8", -128, 255}}) {
    const Case layer =
        with_constants(format("--dir=fwd --dt={} mb1ic64oc2ih48kh48", types), activations, weights);
    EXPECT_EQ(verify(layer, {}, TestData::Reals), "") << types << " of " << activations;
  }
}

TEST_P(LongSums, IntegersOfAnyKind) {
  expect_right(
      "--dir=bwd_d --dt=f32:u8:u8,s32:u8:u8 mb1ic2oc70000iw2kw1 "
      "--dir=FWD_B --dt=u8:u8:f32 --attr-scales=src:common:0.001 "
      "--attr-zero-points=,src:common:3+wei:common:2 "
      "mb1ic4096oc16ih4kh4 g2mb1ic2oc2iw70001kw70000");
}

CONVJIT_ON_XE_TOO(LongSums);

}  // namespace
}  // namespace convjit::gemm_test
