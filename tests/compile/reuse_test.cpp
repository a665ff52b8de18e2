// Programs are reused for other sizes, and only where planning would have made the same again.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "compile/random_draws.h"
#include "compile/recorder.h"
#include "problem/formats.h"
#include "problem/validate.h"
#include "support/arithmetic.h"
#include "text/batch.h"

namespace convjit {
namespace {

// In the same order of dimensions, and with the same gaps between them.
void refit(TensorFormat& tensor, const std::vector<int64_t>& before, const std::vector<int64_t>& after) {
  std::vector<Mode*> modes;
  for (Mode& mode : tensor.layout.modes) modes.push_back(&mode);
  std::ranges::stable_sort(modes, {}, [](const Mode* mode) { return std::pair(mode->stride, mode->size); });
  int64_t old_end = 1;
  int64_t new_end = 1;
  for (Mode* mode : modes) {
    const Mode old = *mode;
    if (before[old.dim] != after[old.dim] && old.step * old.size >= before[old.dim] &&
        std::ranges::none_of(modes, [&](const Mode* other) { return other->dim == old.dim && other > mode; }))
      mode->size = ceil_div(after[old.dim], old.step);
    if (old.stride == 0) continue;
    mode->stride = new_end + std::max<int64_t>(old.stride - old_end, 0);
    old_end = old.stride * std::max<int64_t>(old.size, 1);
    new_end = mode->stride * std::max<int64_t>(mode->size, 1);
  }
}

// With `samples` more in the batch, and the narrower tensor longer by `pixels` along its last axis.
Problem grown(const Problem& problem, int64_t samples, int64_t pixels) {
  Problem larger = problem;
  larger.batch += samples;
  SpatialAxis& axis = larger.axes.back();
  axis.input += pixels * (problem.transposed ? 1 : axis.stride);
  axis.output += pixels * (problem.transposed ? axis.stride : 1);
  refit(larger.src, src_sizes(problem), src_sizes(larger));
  refit(larger.dst, dst_sizes(problem), dst_sizes(larger));
  for (PostOp& post_op : larger.attributes.post_ops) {
    if (post_op.operand) refit(*post_op.operand, dst_sizes(problem), dst_sizes(larger));
  }
  validate(larger);
  return larger;
}

class Reuse : public testing::TestWithParam<const char*> {};

TEST_P(Reuse, GivesWhatPlanningWould) {
  int siblings = 0;
  int reused = 0;
  const auto property = [&] {
    const Problem first =
        grown(draw_problem(), *rc::gen::element(0, 0, 11), *rc::gen::element(0, 70, 300, 5000, 3'000'000));
    SearchOptions options = draw_options();
    if (*rc::gen::arbitrary<bool>()) options.tiling = draw_tiling(first, find_target(GetParam()), options);
    RC_LOG() << to_string(first) << " --tiling=" << options.tiling << "\n";
    const Station warm(GetParam());
    warm.outcome(first, options);
    for (const int pixels : {0, 2, 16, 48}) {
      const Problem sibling = grown(first, first.batch > 11 ? 1 : 0, pixels);
      const int printed = warm.recorder->printed;
      RC_ASSERT(warm.outcome(sibling, options) == Station(GetParam()).outcome(sibling, options));
      siblings += pixels > 0 ? 1 : 0;
      reused += pixels > 0 && warm.recorder->printed == printed && !warm.recorder->launches.empty() ? 1 : 0;
    }
  };
  EXPECT_TRUE(check_draws(property, 40));
  EXPECT_GT(reused, siblings / 6);
}

INSTANTIATE_TEST_SUITE_P(Targets, Reuse, testing::Values("sm_90a", "sm_80", "avx2", "xe2"),
                         [](const auto& info) { return std::string(info.param); });

TEST(Requirements, PartWaysWhereOffsetsOutgrow32Bits) {
  const auto layer = [](int64_t length) {
    return parse_case(format("--dt=bf16 --stag=nwc --dtag=nwc mb1ic64oc64_iw{}kw3pw1", length)).problem;
  };
  const Station warm("sm_90a");
  const Problem narrow = layer(16'768'000);
  const Problem wide = layer(16'777'000);
  warm.outcome(layer(8'000'000));
  for (const Problem& problem : {narrow, wide})
    EXPECT_EQ(warm.outcome(problem), Station("sm_90a").outcome(problem));
  EXPECT_EQ(warm.recorder->compiled.size(), 2);
}

TEST(Requirements, AFusedLayerServesOtherNumbersAndLengths) {
  const auto layer = [](double factor, int64_t length) {
    return parse_case(format("--dt=bf16 --stag=nwc --dtag=nwc --src-segments=w2+w{1} --src-formula=x*{0}+t0 "
                             "--src-tensors=f32:2 "
                             "--dst-formula=x,var(x,2)+{0} mb1ic64oc64_iw{2}kw3pw0",
                             factor, length, length + 2))
        .problem;
  };
  for (const char* target : {"sm_90a", "avx2"}) {
    const Station warm(target);
    warm.outcome(layer(2, 3000));
    const int printed = warm.recorder->printed;
    for (const Problem& problem : {layer(-0.5, 3000), layer(1e-5, 3100)})
      EXPECT_EQ(warm.outcome(problem), Station(target).outcome(problem));
    EXPECT_EQ(warm.recorder->printed, printed) << target;
  }
}

TEST(Requirements, ACopyWithWindowsServesOtherWidths) {
  const SearchOptions options{.tiling = "repack=a/windows/fuse=x:kw+ic/blocks=w,oc/loop=x"};
  const auto layer = [](int width) {
    return parse_case(format("--dt=bf16 --stag=nwc --dtag=nwc mb1ic3oc8_iw{}kw7pw3", width)).problem;
  };
  const Station warm("sm_90a");
  warm.outcome(layer(400), options);
  const int printed = warm.recorder->printed;
  ASSERT_GT(printed, 0);
  EXPECT_EQ(warm.outcome(layer(408), options), Station("sm_90a").outcome(layer(408), options));
  EXPECT_EQ(warm.recorder->printed, printed);
}

TEST(Buckets, AThousandLengthsTakeFewKernelsAndPlans) {
  for (const auto& [tags, most] : {std::pair{"--stag=nwc --wtag=owi --dtag=nwc", 12},
                                   std::pair{"--stag=ncw --wtag=oiw --dtag=ncw", 24}}) {
    const Station station("sm_90a");
    std::mt19937 random(1);
    int plans = 0;
    for (int i = 0; i < 1000; i++) {
      const auto length = static_cast<int64_t>(50 * std::pow(1000, static_cast<double>(random()) / 0x1p32));
      const int printed = station.recorder->printed;
      station.outcome(parse_case(format("--dt=f16 {} mb1ic256oc256_iw{}kw7pw3", tags, length)).problem);
      plans += station.recorder->printed > printed ? 1 : 0;
    }
    EXPECT_LE(station.recorder->compiled.size(), most) << tags;
    EXPECT_LE(plans, 2 * most) << tags;
  }
}

TEST(Buckets, FiveHundredImagesTakeFewKernels) {
  for (const auto& [target, type] : {std::pair{"sm_90a", "bf16"}, {"avx2", "f32"}}) {
    for (const auto& [tag, most] : {std::pair{"axb", 6}, {"abx", 12}}) {
      const Station station(target);
      std::mt19937 random(1);
      const auto side = [&] { return 32 + random() % 2017; };
      for (int i = 0; i < 500; i++) {
        const auto height = side();
        station.outcome(
            parse_case(format("--dt={0} --stag={1} --wtag={1} --dtag={1} mb1ic64oc64_ih{2}kh3ph1_iw{3}kw3pw1",
                              type, tag, height, side()))
                .problem);
      }
      EXPECT_LE(station.recorder->compiled.size(), most) << target << " " << tag;
    }
  }
}

}  // namespace
}  // namespace convjit
