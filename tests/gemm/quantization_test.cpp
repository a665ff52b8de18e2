#include "gemm/machines.h"
#include "plan/plan.h"
#include "support/input_error.h"
#include "support/text.h"

namespace convjit::gemm_test {
namespace {

class Quantization : public OnEachMachine {};

TEST_P(Quantization, EachScale) {
  expect_right(R"(--dt=u8:s8:s8,f32
      --attr-scales=src:common,wei:common,wei:per_oc,dst:common,dst:per_oc,src:common:0.5:f16+wei:per_oc:e8m0
      g2mb2ic32oc24ih5kh3ph1)");
  expect_right("--dt=f64 --attr-scales=src:common:0.3:f64+wei:per_oc+dst:per_oc:f64 mb2ic4oc6ih5kh3ph1");
}

constexpr const char* kZeroPoints =
    "--dt=u8:s8:s32 "
    "--attr-zero-points=src:common,src:per_oc:u8,wei:common,wei:per_oc:s8,src:common+wei:per_oc,"
    "src:per_oc+wei:common+dst:per_oc ";

TEST_P(Quantization, ZeroPointsAtPaddedBorders) {
  // Padding on one side, past the filter, and under a filter that is larger than the image.
  const std::string layers = "mb2ic32oc32ih9oh5kh3sh2ph0iw8ow14kw3pw4 g6mb2ic6oc12ih3kh5ph2";
  expect_right(kZeroPoints + layers);
  expect_right(kZeroPoints + layers, {.workspace_limit = 0});
}

TEST_P(Quantization, ZeroPointsOfStridedTransposedLayers) {
  // The second has pixels that no tap reaches.
  const std::string layers = "--deconv mb2ic32oc16iw9ow18kw4sw2pw1 mb1ic8oc16iw9ow37kw3sw4dw1pw0";
  expect_right(kZeroPoints + layers);
  expect_right(kZeroPoints + layers, {.workspace_limit = 0});
}

TEST_P(Quantization, EachZeroPointIsSubtractedOrCorrectedFor) {
  for (const std::string correct : {"", "correct=a/", "correct=b/", "correct=a,b/"}) {
    expect_right("--dt=s8:u8:s32 --attr-zero-points=src:per_oc+wei:per_oc g2mb2ic6oc4iw11kw3pw2",
                 {.tiling = correct + "blocks=g,n,oc,w/loop=ic,kw"});
  }
}

TEST_P(Quantization, SumsOfWeightsWhoseVectorsOutgrowTheRegisters) {
  expect_right(
      "--dt=u8:s8:s32 --wtag=oidhw --attr-zero-points=src:per_oc g16mb3ic32oc32_id1kd3pd1_ih3kh3ph1_iw3kw2 "
      "g16mb2ic16oc32_id4kd3_ih4kh3_iw4kw1");
}

TEST_P(Quantization, ZeroPointsMayExceed16Bits) {
  const std::string text =
      "--dt=u8:s8:s32 --attr-zero-points=src:common:40000,wei:common:-40000 mb1ic4oc16iw9kw3pw1";
  expect_right(text);
  expect_right(text, {.workspace_limit = 0});
}

TEST_P(Quantization, ChannelsThatShareMemoryKeepTheirOwnZeroPoints) {
  expect_right("--dt=u8:s8:s32 --strides=9x1x1:: --attr-zero-points=src:per_oc mb2ic3oc4iw7kw3",
               {.tiling = "blocks=n,oc,w/unroll=ic3,kw3"});
}

TEST_P(Quantization, ACopyOfAnOperandNeedsItsZeroPointCorrectedFor) {
  const Problem problem = parse_case("--dt=s8 --attr-zero-points=src:common mb2ic6oc4iw11kw3pw2").problem;
  EXPECT_TRUE(
      refuses([&] { compile(problem, {.tiling = "repack=a/blocks=n,oc,w/loop=ic,kw"}); }, "needs correct=a"));
  EXPECT_TRUE(
      refuses([&] { compile(problem, {.tiling = "correct=b/blocks=n,oc,w/loop=ic,kw"}); }, "no zero point"));
}

// One executable, and results worked out by hand.
TEST_P(Quantization, ValuesArriveWithEachRun) {
  const Built built =
      compile(parse_case(R"(--dir=fwd --dt=u8:s8:s8 --wtag=oiw --attr-scales=src:common+dst:common
      --attr-zero-points=src:common+wei:common+dst:common mb1ic1oc1iw3kw3pw1)")
                  .problem);
  const auto result = [&](double src_zero, double weights_zero, double scale) {
    using enum Scalar;
    return run(built.executable, {{argument::kSrc, encode_all(U8, {10, 20, 30})},
                                  {argument::kWeights, encode_all(S8, {1, 2, 3})},
                                  {argument::kDst, Bytes(3)},
                                  {argument::kSrcScale, encode_all(F32, {scale})},
                                  {argument::kDstScale, encode_all(F32, {2})},
                                  {argument::kSrcZeroPoint, encode_all(S32, {src_zero})},
                                  {argument::kWeightsZeroPoint, encode_all(S32, {weights_zero})},
                                  {argument::kDstZeroPoint, encode_all(S32, {-5})}});
  };
  EXPECT_EQ(result(0, 0, 2), encode_all(Scalar::S8, {75, 127, 75}));
  // The sums are -10, 20 and 10, and the ties -7.5 and -2.5 go to even.
  EXPECT_EQ(result(20, 1, 0.5), encode_all(Scalar::S8, {-8, 0, -2}));
}

CONVJIT_ON_EACH_MACHINE(Quantization);

TEST(ZeroPoints, KeepMatrixInstructionsAndNeedLittleWorkspace) {
  const Problem problem =
      parse_case("--dt=u8:s8:u8 --attr-zero-points=src:common mb32ic128oc128ih56kh3ph1").problem;
  for (const char* target : {"sm_90a", "sm_80"}) {
    const Choice choice = choose(problem, find_target(target), {});
    EXPECT_TRUE(choice.sequence->plans.back().matrix()) << to_string(choice.candidate.tiling);
    EXPECT_EQ(choice.workspace_bytes, 2 * 128 * 9 * 4) << to_string(choice.candidate.tiling);
  }
}

}  // namespace
}  // namespace convjit::gemm_test
