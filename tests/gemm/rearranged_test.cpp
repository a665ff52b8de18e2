// The formulations that rearrange a layer: bands, crossed taps, split f32, subsampling and flat filters.
#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "gemm/machines.h"
#include "schemes/draft.h"

namespace convjit::gemm_test {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

std::string chosen(const std::string& text, const SearchOptions& options = {}) {
  return to_string(choose(parse_case(text).problem, find_target("sm_90a"), options).candidate.tiling);
}

class Rearranged : public OnEachMachine {};

TEST_P(Rearranged, BandsOfAnyWidthWithStridesGroupsAndPostOps) {
  expect_right(
      "--dir=FWD_B --attr-post-ops=sum+relu g2mb2ic4oc6ih4kh2_iw23kw7sw2pw3 --deconv "
      "g2mb2ic4oc2ih3kh2_iw9kw5pw1",
      {.tiling = "band=4/walk=g,n,w,h,oc/loop=kh,kw,ic"});
}

TEST_P(Rearranged, BandsOnMatrixInstructions) {
  expect_best_right("--dt=bf16 --dir=FWD_B,bwd_d,BWD_WB mb1ic1oc1iw1500kw130pw64 mb2ic2oc1iw300kw64",
                    "band=");
  expect_best_right("--dt=f32 --attr-fpmath=tf32 --dir=fwd,bwd_w mb1ic1oc1iw700kw65sw2", "band=");
  expect_best_right("--dt=f16 --dir=fwd,bwd_d --stag=abx,axb g2mb3ic2oc2ih13kh9ph4", "band=");
}

TEST_P(Rearranged, TapsCrossWithAnyPaddingAndDilation) {
  expect_right("--dir=BWD_WB mb2ic4oc3ih9kh3ph1 mb2ic4oc3ih9kh3dh1ph3_iw8kw2sw2 --deconv mb2ic2oc4ih6kh2",
               {.tiling = "cross/walk=ic,oc,kw/loop=n,h,w/stage=a1,b1/unroll=h2,kh3"});
  if (target().find(MatrixOpcode::Wgmma) != nullptr)
    expect_best_right("--dt=bf16 --dir=bwd_w --stag=axb --dtag=axb mb2ic32oc32ih20kh3ph1", "cross");
}

TEST_P(Rearranged, SubsamplingSkipsPixelsInEveryDirection) {
  expect_best_right(
      "--dt=bf16 --stag=abx --dtag=abx --dir=FWD_B,bwd_d,BWD_WB mb3ic40oc48ih14kh1sh2ph0 "
      "mb2ic24oc16ih7kh1sh2ph0_iw11kw1sw3pw0 mb2ic16oc16ih6kh3ph1_iw9kw1sw2pw0 "
      "--deconv --dir=fwd,bwd_d,bwd_w mb2ic16oc24ih5oh10kh1sh2ph0",
      "subsample");
}

TEST_P(Rearranged, FusedPhasesMakeWholeRowsOfAPlanarResult) {
  expect_best_right("--dt=bf16 --stag=abx --wtag=abx --dtag=abx --dir=bwd_d mb2ic72oc32ih16kh3sh2ph1",
                    "expand");
}

TEST_P(Rearranged, SplitF32KeepsItsBound) {
  expect_best_right("--dir=FWD_B,bwd_d,BWD_WB --stag=abx,axb mb2ic72oc64ih9kh3ph1", "split");
  expect_best_right("--dir=fwd,bwd_d --deconv mb1ic64oc64ih8kh4sh2ph1", "split");
}

TEST_P(Rearranged, SplitF32HasAllOfItsRange) {
  constexpr int kChannels = 16;
  const double tiny = std::numeric_limits<float>::denorm_min() * 0x765433;
  const double huge = std::numeric_limits<float>::max();
  const double infinity = std::numeric_limits<double>::infinity();
  // The first result is one product, which f32 holds exactly.
  for (const auto& [value, weight] :
       {std::pair{tiny, 0x1p100}, {huge, 0.5}, {0x1.fffffep60, 0x1p60}, {infinity, -1.0}}) {
    std::vector<double> src(kChannels), weights(size_t{kChannels} * kChannels);
    src[3] = value;
    weights[3] = weight;
    const Built built =
        compile(parse_case("--dir=fwd mb1ic16oc16iw1kw1").problem, {.tiling = "split/walk=oc/loop=t,ic"});
    const Bytes dst = run(built.executable, {{argument::kSrc, encode_all(Scalar::F32, src)},
                                             {argument::kWeights, encode_all(Scalar::F32, weights)},
                                             {argument::kDst, Bytes(sizeof(float) * kChannels)}});
    EXPECT_EQ(load_element(Scalar::F32, dst.data(), 0), value * weight);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Rearranged, testing::Values("sm_90a", "sm_80", "cuda"),
                         [](const auto& info) { return info.param; });

class Flat : public OnEachMachine {};

TEST_P(Flat, FiltersAreRightInEveryDirection) {
  const std::vector<Case> layers = parse_cases(
      "--stag=abx --dtag=abx --wtag=goihw --dir=FWD_B,bwd_d,BWD_WB g2mb3ic6oc10ih3kh3ph0iw5kw5pw0 "
      "mb2ic1oc4id2kd2pd0 --dir=FWD_B --attr-post-ops=add:f32:per_oc+relu mb2ic5oc4iw7kw7pw0 "
      "--attr-post-ops= "
      "--deconv --wtag=giohw --dir=fwd,bwd_d,bwd_w g2mb3ic4oc6ih1kh4sh2ph0");
  for (const Case& layer : layers) {
    const auto made = make_shape(layer.problem, {.flat = true}, target(), false);
    ASSERT_NE(made, nullptr) << to_string(layer.problem);
    const Shape& shape = *made;
    Draft draft(shape);
    draft.rest(Binding::Loop, shape.dims(Role::K));
    draft.rest(Binding::Blocks,
               concat(concat(shape.dims(Role::Batch), shape.dims(Role::M)), shape.dims(Role::N)));
    EXPECT_TRUE(is_right(layer, {.tiling = to_string(draft.finish())}));
  }
}

CONVJIT_ON_EACH_MACHINE(Flat);

TEST(FlatFilters, AreRefusedWhereTapsAreNoChannels) {
  for (const char* layer :
       {"mb2ic4oc4iw4kw3pw0", "mb2ic4oc4iw3ow1kw3sw2pw0", "mb2ic4oc4iw2ow1kw3pw0", "mb2ic4oc4iw2ow1kw3pw1",
        "--stag=nwc mb2ic4oc4iw3kw3pw0", "--wtag=owi mb2ic4oc4iw3kw3pw0", "--wtag=any mb2ic4oc4iw3kw3pw0",
        "--stag=nCw4c mb2ic4oc4iw3kw3pw0", "--src-formula=x*t0 --src-tensors=f32:per_oc mb2ic4oc4iw3kw3pw0",
        "--attr-scales=wei:per_oc mb2ic4oc4iw3kw3pw0", "--deconv --wtag=iow mb2ic4oc4iw1kw3pw0"}) {
    const Problem problem = parse_case(format("--stag=ncw --wtag=oiw --dtag=ncw {}", layer)).problem;
    EXPECT_FALSE(formulate(problem, {.flat = true}, {})) << layer;
  }
}

TEST(Subsampling, IsRefusedWhereASkippedResultIsNotZero) {
  const auto applies = [](const std::string& options) {
    const Problem problem = parse_case(options + " --deconv mb2ic8oc8iw4ow8kw1sw2pw0").problem;
    return static_cast<bool>(formulate(problem, {.repack = {false, false, true}, .subsample = true}, {}));
  };
  EXPECT_TRUE(applies("--dir=fwd"));
  for (const char* options : {"--dir=FWD_B", "--dir=fwd --attr-post-ops=sum", "--dir=fwd --dst-formula=x+1"})
    EXPECT_FALSE(applies(options)) << options;
}

TEST(RearrangedChoice, FollowsTheLayer) {
  EXPECT_THAT(chosen("--dt=bf16 mb1ic1oc1iw200000kw3000"), StartsWith("band="));
  EXPECT_THAT(chosen("--dt=bf16 g64mb32ic64oc64ih56kh31ph15"), StartsWith("band="));
  EXPECT_THAT(chosen("--dt=bf16 g64mb32ic64oc64ih56kh7ph3"), Not(HasSubstr("band=")));
  EXPECT_THAT(chosen("--dt=bf16 --dir=bwd_w --stag=axb --dtag=axb mb2ic32oc32id96kd3pd1"),
              StartsWith("cross"));
  EXPECT_THAT(chosen("mb8ic256oc256ih64kh3ph1"), StartsWith("split"));
  EXPECT_THAT(chosen("mb8ic256oc256ih64kh3ph1", {.structural_zeros = false}), Not(HasSubstr("split")));
}

}  // namespace
}  // namespace convjit::gemm_test
