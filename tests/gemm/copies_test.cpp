// How Hopper's operands travel: shared within a cluster, transposed or gathered out of NCHW, or repacked side
// by side.
#include <gmock/gmock.h>

#include "gemm/machines.h"

namespace convjit::gemm_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const std::string kLast = "--dt=bf16 --stag=axb --wtag=axb --dtag=axb ";
const std::string kFirst = "--dt=bf16 --stag=abx --wtag=abx --dtag=abx ";

class Copies : public OnEachMachine {
 protected:
  void SetUp() override {
    OnEachMachine::SetUp();
    if (!IsSkipped() && !target().clusters) GTEST_SKIP() << "the GPU is no Hopper";
  }

  Choice chosen(const std::string& text, const std::string& tiling) const {
    return choose(parse_case(text).problem, target(), {.tiling = tiling});
  }
};

TEST_P(Copies, AClusterSharesEitherOperandWithAnOddNumberOfTiles) {
  expect_right(kLast + "mb2ic128oc128_ih20kh3ph1",
               {.tiling = "walk=n,h,w,oc,w2/loop=ic/stage=a2/loop=kh3,kw3/stage=b/unroll=ic4/rows=oc64/"
                          "columns=h8,w8/depth=ic16/stage=c/teams=2/cluster=2"});
  for (const std::string sum : {"whole", "pieces3", "stream"}) {
    expect_right(
        kLast + "mb2ic128oc96_ih12kh3ph1",
        {.tiling = "fuse=p:n+h+w/walk=p,oc,oc2/loop=ic,kh,kw/stage=a,b/unroll=ic4/rows=p64/columns=oc32/"
                   "depth=ic16/cluster=2/sum=" +
                   sum});
  }
}

TEST_P(Copies, TheBlocksOfAClusterSkipTheSameTaps) {
  expect_right(
      kLast + "mb1ic64oc64_ih32kh3dh7ph8",
      {.tiling =
           "walk=h,w,h2/loop=ic,kh,kw/stage=a,b/unroll=ic4/rows=h8,w8/columns=oc64/depth=ic16/cluster=2"});
}

TEST_P(Copies, APlanarHaloIsReadInTheWidestVectorsThatItsRowsAllow) {
  const std::string tiling =
      "repack=b/walk=n,h,w/loop=ic/stage=a2/loop=kh3,kw3/stage=b/unroll=ic4,h2/rows=oc64/columns=w64/"
      "depth=ic16/stage=c";
  for (const auto& [width, loads] : {std::pair(40, "8 x 16"), {28, "8 x 8"}, {14, "8 x 4"}, {15, "8 x 2"}}) {
    const std::string layer = kFirst + format("mb2ic72oc64_ih{}kh3ph1", width);
    EXPECT_THAT(to_string(chosen(layer, tiling).sequence->plans.back()),
                HasSubstr(format("threads, {} bytes to", loads)));
    for (const std::string copiers : {"", "/copiers=3", "/copiers=7"})
      expect_right(layer, {.tiling = tiling + copiers});
  }
}

TEST_P(Copies, ThreadsGatherPlanarRowsThatTmaBringsAsTheyAre) {
  const std::string tiling =
      "stage=b1/walk=n,h,w/loop=ic/stage=a/threads=h2/unroll=kh3,kw3,h2/rows=w64/columns=oc48/depth=ic16/"
      "stage=c/gather";
  for (const auto& [stride, buffer] : {std::pair(1, "[w88 ic16 h6]"), {2, "[kw136 ic16 kh9]"}}) {
    const std::string layer = kFirst + format("mb2ic40oc48_ih10kh3sh{0}ph1_iw72kw3sw{0}pw1", stride);
    const Choice choice = chosen(layer, tiling);
    EXPECT_EQ(choice.workspace_bytes, 0);
    EXPECT_THAT(to_string(choice.sequence->plans.back()),
                HasSubstr(format("{}; copied by TMA, 1 x box", buffer)));
    expect_right(layer, {.tiling = tiling});
  }
}

TEST_P(Copies, OneGatheredFragmentServesAllTapsOfAColumn) {
  const std::string layer = kLast + "mb1ic32oc32_ih9kh3ph1_iw70kw3pw1";
  const std::string tiling =
      "stage=b1/walk=h,w/stage=a/unroll=ic2,kh3,kw3,h4/rows=w64/columns=oc32/depth=ic16/stage=c/gather";
  // Of 72 multiplies, with 4 + 2 rows of pixels for each 4 x 3.
  EXPECT_THAT(to_string(chosen(layer, tiling).sequence->plans.back()), HasSubstr("36 x 4 matrices"));
  expect_right(layer, {.tiling = tiling});
}

TEST_P(Copies, GatheringIsRightInEveryDirectionWithAnyRows) {
  expect_best_right(kFirst +
                        "--dir=FWD_B,bwd_d,BWD_WB mb2ic40oc48_ih6kh3ph1_iw40kw3pw1 mb1ic24oc16_ih28kh3sh2ph1 "
                        "mb2ic24oc40_iw200kw5dw2pw6 g4mb2ic32oc32_ih16kh3sh2ph1",
                    "gather");
}

TEST_P(Copies, GatheredRowsPairTheirPixelsInFormulasAndSumsToo) {
  expect_right(kFirst +
                   "--src-formula=relu(x*t0) --src-tensors=f32:per_oc "
                   "--dst-formula=y=x+t0;y,sum(y,0,1,3) --dst-tensors=bf16:15:abx --results=f32 "
                   "mb2ic32oc48_ih6kh3ph1_iw72kw3pw1",
               {.tiling = "inline=src/partials/repack=b/walk=n,h,w/loop=ic/stage=a,b/threads=h2/"
                          "unroll=kh3,kw3/rows=w64/columns=oc48/depth=ic16/stage=c,r2/transform=2/gather"});
}

TEST_P(Copies, GatheredWordsNeedNotHaveKInnermost) {
  const std::string tf32 = "--dt=f32 --attr-fpmath=tf32 ";
  expect_best_right(kLast + tf32 + "--dir=BWD_WB mb2ic40oc48_ih7kh3ph1", "gather");
  expect_best_right(
      kFirst + tf32 + "--dir=fwd,bwd_w mb2ic40oc48_ih6kh3ph1_iw20kw3pw1 --dir=bwd_d mb2ic40oc48_iw72kw1",
      "gather");
}

TEST_P(Copies, TheSmallerRepackingGoesFirstAndTheOtherDoesNotWaitForIt) {
  const std::string layer = kFirst + "mb8ic64oc64_ih14kh3ph1";
  const std::string tiling =
      "repack=a,b/fuse=p:n+h+w/walk=p/loop=ic,kh,kw/stage=a,b/unroll=ic4/rows=oc64/columns=p64/depth=ic16/"
      "stage=c";
  const Choice choice = chosen(layer, tiling);
  std::vector<std::string> kernels;
  for (const Kernel& kernel : lower(*choice.sequence).kernels)
    kernels.push_back(kernel.name + (kernel.independent ? " early" : ""));
  EXPECT_THAT(kernels, ElementsAre("convjit_copy_weights", "convjit_copy_src early", "convjit_forward"));
  // Its tiles cross from one image to the next, and still leave in vectors.
  EXPECT_THAT(to_string(choice.sequence->plans.back()), HasSubstr("1 x 8 bytes to 1 x 8 bytes"));
  expect_right(layer, {.tiling = tiling});
}

INSTANTIATE_TEST_SUITE_P(On, Copies, testing::Values("sm_90a", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace convjit::gemm_test
