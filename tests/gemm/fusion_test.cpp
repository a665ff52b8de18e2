// Formulas, reductions, segments, padding modes and upsampling, in each place that they can be computed.
#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "gemm/machines.h"
#include "support/text.h"

namespace convjit::gemm_test {
namespace {

using ::testing::HasSubstr;

constexpr const char* kChannelsLast = "--dt=bf16 --stag=axb --wtag=axb --dtag=axb ";
constexpr const char* kNormAndSilu = "--src-formula=silu(x*t0+t1) --src-tensors=f32:3+f32:3 ";

class Fusions : public OnEachMachine {
 protected:
  // The model's best tiling for each choice of places and of transformers. Returns their texts.
  std::string expect_right_everywhere(const std::string& text) const {
    std::string tilings;
    for (const Case& layer : parse_cases(text)) {
      std::vector<std::pair<Places, int>> seen;
      for (const Candidate& candidate : rank_candidates(layer.problem, target(), {})) {
        const std::pair kind(candidate.tiling.formulation.places, candidate.tiling.transformers);
        if (std::ranges::count(seen, kind) > 0 ||
            !plan_candidate(layer.problem, target(), {}, candidate.tiling))
          continue;
        seen.push_back(kind);
        tilings += to_string(candidate.tiling) + "\n";
        EXPECT_TRUE(is_right(layer, {.tiling = to_string(candidate.tiling)}));
      }
    }
    return tilings;
  }
};

TEST_P(Fusions, ANormAndAnActivationBeforeAndStatisticsAfter) {
  const std::string tilings = expect_right_everywhere(
      format("{}{} --dst-formula=y=x+t0;y,mean(y,1,2,3,groups=8),var(y,1,2,3,groups=8) --dst-tensors=bf16:15 "
             "mb2ic64oc64_ih10iw12kh3kw3ph1pw1",
             kChannelsLast, kNormAndSilu));
  EXPECT_THAT(tilings, HasSubstr("inline=src/partials/"));
  if (!target().tma) return;
  EXPECT_THAT(tilings, HasSubstr("transform=2"));
}

TEST_P(Fusions, BothGradientsWithFormulasOnEveryTensor) {
  expect_right_everywhere(
      format("{} --dir=bwd_d --dst-formula=x*t0 --dst-tensors=f32:2 "
             "--src-formula=y=where(0<t0,x,0);y,sum(y,0,2,3) --src-tensors=bf16:15 mb2ic16oc32_ih6kh3sh2ph1 "
             "--dir=BWD_WB {} --wei-formula=x*0.5+t0 --wei-tensors=f32:31 mb2ic16oc32_ih6kh3ph1",
             kChannelsLast, kNormAndSilu));
}

TEST_P(Fusions, PaddingModesInEveryDirection) {
  for (const char* mode : {"reflect", "replicate", "circular"})
    expect_right_everywhere(format(
        "{} --dir=fwd,bwd_d,bwd_w --padding-mode={} mb1ic16oc16_ih5iw9kh3kw5ph2pw2", kChannelsLast, mode));
}

TEST_P(Fusions, UpsamplingInEveryDirection) {
  EXPECT_THAT(
      expect_right_everywhere(
          format("{} --dir=FWD_B,bwd_d,BWD_WB --upsample=2x3 mb1ic16oc16_ih8iw9kh3kw3ph1pw1", kChannelsLast)),
      HasSubstr("fold/"));
}

TEST_P(Fusions, SegmentsOfInputsAndResults) {
  expect_right_everywhere(
      format("{} --src-segments=w3+w20:abx --dst-segments=c8+c3:abx+c5 --dst-formula=silu(x) "
             "g16mb2ic16oc16_iw23kw4pw0",
             kChannelsLast));
}

// A causal layer's history of one frame and of two, and a skip connection.
TEST_P(Fusions, TmaCopiesATileFromTheSegmentThatItLiesIn) {
  if (!target().tma) GTEST_SKIP() << "the target has no TMA";
  const std::string halo = "/stage=a2/loop=kh3,kw3/stage=b/unroll=ic4/rows=oc64/columns=h8,w8/depth=ic16";
  const std::string video = "mb1ic64oc64_ih9kh3ph1iw10kw3pw1_od3kd3";
  const std::string formula = "--src-formula=silu(x*t0*t1) --src-tensors=f32:28+bf16:2";
  const std::pair<std::string, std::string> cases[] = {
      {"--src-segments=d2+d3 " + video + "id5pd0", "walk=d,h,w/loop=kd" + halo},
      {formula + " --src-segments=d1+d3 " + video + "id4pd1", "walk=d,h,w/loop=kd" + halo + "/transform=6"},
      {formula + " --src-segments=d1+d1+d1 " + video + "id3pd2",
       "walk=d,h,w/loop=kd" + halo + "/transform=2"},
      {"--src-segments=c128+c64+c24 mb2ic216oc64_ih9kh3ph1", "walk=n,h,w/loop=ic" + halo}};
  for (const auto& [text, tiling] : cases) {
    const Case layer = parse_case(kChannelsLast + text);
    const SearchOptions options{.tiling = "inline=src/" + tiling};
    EXPECT_THAT(explain(layer.problem, target(), options), HasSubstr("box of one segment"));
    EXPECT_TRUE(is_right(layer, options));
  }
  const Problem straddling =
      parse_case(format("{} --src-segments=c96+c96 ic192oc64_ih9kh3ph1", kChannelsLast)).problem;
  EXPECT_THAT(explain(straddling, target(), {.tiling = "inline=src/walk=n,h,w/loop=ic" + halo}),
              HasSubstr("a tile may lie in two segments"));
}

TEST_P(Fusions, PackedGroupsOfAWeightGradientLeaveNoPartialSums) {
  const Problem problem =
      parse_case("--dir=bwd_w --dt=f16 --wei-formula=x,sum(x,0,2,3) g2mb3ic48oc8iw2kw1").problem;
  const Result<Choice> choice =
      plan_candidate(problem, target(), {}, parse_tiling("partials/pack=2/loop=n,w/unroll=oc8,ic48"));
  ASSERT_FALSE(choice);
  EXPECT_THAT(choice.rejection().reason, HasSubstr("cannot tell apart"));
}

TEST_P(Fusions, AMeanBesideAVarianceIsRightForHugeValues) {
  const Problem problem =
      parse_case("--dir=fwd --wtag=oiw --dst-formula=mean(x,2),var(x,2) mb1ic1oc1iw8kw1").problem;
  const Built built = compile(problem, {.tiling = "partials/blocks=w/unroll=w4/columns=w2"});
  for (const double first : {HUGE_VAL, 0x1p127}) {
    const Bytes found = run(built.executable,
                            {{argument::kSrc, encode_all(Scalar::F32, {first, 0, 0, 0, 0, 0, 0, 0})},
                             {argument::kWeights, encode_all(Scalar::F32, {1})},
                             {argument::result(0), Bytes(4)},
                             {argument::result(1), Bytes(4)}},
                            argument::result(0));
    EXPECT_EQ(load_element(Scalar::F32, found.data(), 0), first / 8);
  }
}

TEST_P(Fusions, MapsNormaliseAndPool) {
  expect_right(format(
      "{0} --map --dst-formula=(x-mean(x,1))*rsqrt(var(x,1)+1e-5)*t0 --dst-tensors=f32:2 mb2ic24oc24_ih5kh1 "
      "--reset {0} --map --dst-formula=mean(x,2,3) mb2ic24oc24_ih5kh1 mb0ic24oc24_ih5kh1",
      kChannelsLast));
}

TEST_P(Fusions, NeedNoWorkspaceUnlessTheyReduce) {
  expect_right(format("{}{} --dir=fwd,bwd_d,bwd_w --padding-mode=reflect --upsample=2 --dst-segments=c3+c5 "
                      "mb2ic8oc8_ih6kh3sh2ph1",
                      kChannelsLast, kNormAndSilu),
               {.workspace_limit = 0});
  EXPECT_THAT(
      [&] { compile(parse_case("--dst-formula=x,sum(x,2) ic8oc8iw9kw3").problem, {.workspace_limit = 0}); },
      testing::ThrowsMessage<Error>(HasSubstr("need at least 256 bytes of workspace")));
}

// Sums of squares in f32 would keep no digit of it.
TEST_P(Fusions, AVarianceIsAccurateUnderAMeanOfAThousandDeviations) {
  constexpr int kPixels = 4096;
  std::mt19937 random(1);
  std::normal_distribution<float> normal(1000, 1);
  std::vector<double> values(kPixels);
  for (double& value : values) value = normal(random);
  double mean = 0;
  double variance = 0;
  for (const double value : values) mean += value / kPixels;
  for (const double value : values) variance += (value - mean) * (value - mean) / kPixels;
  const Problem problem =
      parse_case(format("--dir=fwd --wtag=oiw --dst-formula=x,var(x,2) mb1ic1oc1iw{}kw1", kPixels)).problem;
  for (const std::string places : {"", "partials/"}) {
    const Built built = compile(
        problem, {.tiling = places + (target().is_cpu() ? "blocks=w/unroll=w3/columns=w8"
                                                        : "blocks=w/threads=w64/unroll=w3/columns=w4")});
    const Bytes found = run(built.executable,
                            {{argument::kSrc, encode_all(Scalar::F32, values)},
                             {argument::kWeights, encode_all(Scalar::F32, {1})},
                             {argument::kDst, encode_all(Scalar::F32, values)},
                             {argument::result(0), Bytes(4)}},
                            argument::result(0));
    EXPECT_NEAR(load_element(Scalar::F32, found.data(), 0), variance, 2e-6) << places;
  }
}

CONVJIT_ON_EACH_MACHINE(Fusions);

}  // namespace
}  // namespace convjit::gemm_test
