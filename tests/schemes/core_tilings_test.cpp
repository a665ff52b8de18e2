// Whole convolutions on the CPU, under the tilings that the schemes propose and some that are forced.
#include <gmock/gmock.h>

#include "backend/cpu/backend.h"
#include "backend/cpu/compiler.h"
#include "plan/plan.h"
#include "schemes/tiling_kinds.h"

namespace convjit {
namespace {

const KernelCache& cache() {
  static const KernelCache shared(make_cpu_backend());
  return shared;
}

class ProposedTilings : public testing::TestWithParam<const char*> {};

TEST_P(ProposedTilings, OfEveryKindAreRight) {
  // Three threads share few things evenly, so sums are split too.
  Target target = cache().backend().target();
  target.units = 3;
  expect_every_kind_right(cache(), target, GetParam());
}

INSTANTIATE_TEST_SUITE_P(
    Cores, ProposedTilings,
    testing::Values(
        "--dir=fwd_b,bwd_d,bwd_wb mb2ic19oc21ih13iw17kh3kw3ph1pw1",
        "--dir=fwd_b,bwd_d,bwd_w --stag=nchw --wtag=oihw --dtag=nchw mb2ic9oc10ih11iw19kh3kw2sh2sw1ph1pw1",
        "--dir=fwd_b,bwd_d,bwd_w g20mb2ic20oc20ih15kh5sh2ph2",
        "--dir=fwd_b,bwd_w --stag=nchw --dtag=nchw g5mb1ic5oc5ih18kh3ph1",
        "--dir=fwd_b,bwd_d,bwd_w g5mb1ic20oc10iw70kw3dw1pw2",
        "--dir=fwd_b,bwd_d,bwd_w mb1ic20oc3id3ih5iw9kd2kh3kw3pd0ph1pw1",
        "--deconv --stag=nchw --wtag=iohw --dtag=nchw mb2ic3oc2iw9kw41sw19pw3 mb1ic3oc5iw20kw8sw4pw2",
        "--dir=bwd_d --stag=nchw --wtag=oihw --dtag=nchw mb2ic2oc3ih4kh2iw19kw21pw1",
        "--dir=fwd_b,bwd_d mb9ic5oc20ih3kh5ph2", "--dt=bf16 --dir=fwd_b,bwd_w mb3ic10oc18ih7kh1",
        "--dt=u8:s8:s32 --wtag=any,ohwi mb1ic14oc21ih9kh3ph1 g2mb1ic6oc20iw20kw3"));

TEST(ForcedTilings, CarrySumsAcrossOuterKLoops) {
  const Problem problem = parse_case("--dir=fwd_b --attr-post-ops=relu mb2ic22oc20iw23kw3pw1").problem;
  for (const std::string tiling : {"blocks=n,w/loop=ic/stage=b1/loop=oc,w4,kw,ic5/unroll=w2/columns=oc8",
                                   "blocks=n,w,oc/loop=kw,ic,w3,ic4/unroll=ic2,w5/columns=oc8",
                                   "walk=n,w,oc/loop=ic,kw,w3,ic2/unroll=w3,oc2/depth=ic4/sum=pieces2"}) {
    const Choice choice = choose(problem, cache().backend().target(), {.tiling = tiling});
    EXPECT_NE(explain(problem, cache().backend().target(), {.tiling = tiling}).find("sums wait"),
              std::string::npos);
    expect_choice_right(cache(), choice);
  }
}

TEST(ChosenTilings, OfOddLayersFillTheirLanesWithWhatIsContiguous) {
  const std::pair<const char*, const char*> layers[] = {
      {"--dir=bwd_d mb32ic1oc100ih50kh5iw300kw300", "columns=fw8"},
      {"--deconv mb1ic2050oc1iw100kw2048sw441", "columns=fw8"},
      {"mb1ic1152oc48ih1kh1", "depth=ic8"},
      {"mb1ic128oc1152ih3kh3ph0", "depth=ic8"}};
  for (const auto& [layer, lanes] : layers) {
    const Problem problem = parse_case(format("--stag=abx --wtag=abx --dtag=abx {}", layer)).problem;
    const std::string tiling = to_string(choose(problem, find_target("avx2"), {}).candidate.tiling);
    EXPECT_NE(tiling.find(lanes), std::string::npos) << layer << " " << tiling;
  }
}

TEST(ChosenTilings, OfAFilterFarLargerThanItsImageTakeOnePixelOfSeveralSamples) {
  const Problem problem =
      parse_case("--stag=axb --wtag=ohwi --dtag=axb g256mb32ic256oc256ih7kh31ph15").problem;
  const std::string tiling = to_string(choose(problem, find_target("avx512"), {}).candidate.tiling);
  EXPECT_THAT(tiling, testing::ContainsRegex("kh,kw/unroll=(g.,)?n[0-9]+/"));
}

TEST(ChosenTilings, CopyWeightsThatWouldMissTheNearestCacheAtEveryTap) {
  const Problem problem =
      parse_case("--dir=bwd_d --stag=abx --wtag=oihw --dtag=abx mb2ic100oc80ih28kh5ph2").problem;
  EXPECT_TRUE(choose(problem, find_target("avx512"), {}).candidate.tiling.stage_of(Operand::B));
}

TEST(ChosenTilings, OfAShortRowLeaveOutItsProductsWithThePadding) {
  const Problem problem = parse_case("--stag=axb --dtag=axb mb1ic512oc512ih7kh3ph1").problem;
  const Target target = find_target("avx512");
  const Multiply multiply = choose(problem, target, {.exact_sizes = true}).sequence->plans.at(0).multiply;
  EXPECT_EQ(multiply.products.size() * 7, multiply.sums.size() * (3 * 7 - 2));
}

TEST(ChosenTilings, CompileForEveryTargetWithWholeVectors) {
  const std::pair<const char*, const char*> targets[] = {
      {"avx512", "%zmm"}, {"avx2", "%ymm"}, {"neon", "fmla\tv"}};
  for (const auto& [name, evidence] : targets) {
    const Target target = find_target(name);
    for (const Case& tested :
         parse_cases("--dir=fwd_b,bwd_d,bwd_w mb1ic64oc80ih28kh3ph1 g48mb1ic48oc48ih28kh3ph1")) {
      std::string assembly;
      const Program program = lower(*choose(tested.problem, target, {}).sequence);
      for (const Kernel& kernel : program.kernels)
        assembly += cpu::compile_llvm(print_llvm(kernel, target), cpu::Output::Assembly);
      EXPECT_NE(assembly.find(evidence), std::string::npos) << name << " " << to_string(tested.problem);
    }
  }
}

}  // namespace
}  // namespace convjit
