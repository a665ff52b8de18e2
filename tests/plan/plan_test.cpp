// What the planner makes of given tilings. That the results are right is for tests/compile.
#include "plan/plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "text/batch.h"

namespace convjit {
namespace {

using testing::HasSubstr;

constexpr std::string_view kChannelsLast = "--dt=bf16 --dir=fwd --stag=nhwc --wtag=ohwi --dtag=nhwc ";
constexpr std::string_view kLayer = "mb8ic128oc128_ih56kh3ph1";
constexpr std::string_view kIm2col =
    "fuse=p:n+h+w/walk=p/loop=ic,kh,kw/stage=a,b/threads=p2/unroll=ic4/rows=p64/columns=oc128/depth=ic16/"
    "stage=c";
constexpr std::string_view kHalo =
    "walk=n,h,w/loop=ic/stage=a2/loop=kh,kw/stage=b5/threads=oc2/unroll=ic4/rows=oc64/columns=h28,w8/"
    "depth=ic16/stage=c";

Result<Planned> plan(std::string_view problem, std::string_view text, const char* target = "sm_90a",
                     StructuralZeros zeros = StructuralZeros::Allowed) {
  const Tiling tiling = parse_tiling(text);
  Result<Steps> steps =
      formulate(parse_case(format("{}{}", kChannelsLast, problem)).problem, tiling.formulation, {});
  return make_plan(steps->main.value(), tiling, find_target(target), zeros, steps->workspace);
}

TEST(Plan, FusedPixelsAreGatheredByTma) {
  const Plan made = plan(kLayer, kIm2col)->plan;
  const TensorMap& map = std::get<TmaCopy>(made.buffers[0].copy).map;
  EXPECT_EQ(map.im2col.value().pixels, 128);
  EXPECT_EQ(evaluate(map.im2col->lower[0]), -1);
  EXPECT_EQ(evaluate(map.im2col->upper[0]), -1);
  EXPECT_EQ(made.resources.rings.size(), 1U);
  EXPECT_EQ(made.resources.rings[0].depth, 6);
  EXPECT_TRUE(std::holds_alternative<TmaCopy>(made.output.value().stores[0].staging.value().copy));
  EXPECT_EQ(made.index_bits, 32);
}

TEST(Plan, AHaloIsOneTileBehindShiftedDescriptors) {
  const Plan made = plan(kLayer, kHalo)->plan;
  EXPECT_THAT(std::get<TmaCopy>(made.buffers[0].copy).map.box, testing::ElementsAre(64, 10, 30, 1));
  const auto& multiply = std::get<SharedMultiply>(made.multiply.kind).instruction;
  EXPECT_EQ(multiply.b_layout.stride_bytes, 10 * 128);
  EXPECT_EQ(made.resources.rings.size(), 2U);
  EXPECT_TRUE(std::get<MatrixTransfer>(made.output.value().stores[0].write.transfers[0].kind).transposed);
}

TEST(Plan, ThreadsFillTheSameRingWhereTmaCannot) {
  const Plan planar = plan(format("--stag=nchw {}", kLayer), kHalo)->plan;
  EXPECT_TRUE(std::holds_alternative<RingFill>(planar.resources.buffers[0].fill));
  EXPECT_FALSE(std::get<ThreadCopy>(planar.buffers[0].copy).asynchronous);
  EXPECT_EQ(planar.resources.threads.producers, 128);
  const Plan odd = plan("mb8ic122oc128_ih56kh3ph1", kIm2col)->plan;
  EXPECT_EQ(std::get<ThreadCopy>(odd.buffers[0].copy).from.transfers[0].lanes, 2);
  EXPECT_TRUE(std::get<ThreadCopy>(odd.buffers[0].copy).asynchronous);
}

TEST(Plan, NeighbouringThreadsStoreNeighbouringPhases) {
  const auto fastest = [](std::string_view layout) {
    const Plan made = plan(format("--dir=bwd_d --stag={} mb8ic16oc64_ih56oh28kh3sh2ph1", layout),
                           "fuse=q:ic+fh+fw,p:n+h+w/walk=p/loop=kh,kw/stage=a,b/unroll=oc4/rows=q64/"
                           "columns=p64/depth=oc16/stage=c")
                          ->plan;
    return std::get<ThreadCopy>(made.output.value().stores[0].staging.value().copy)
        .pieces.back()
        .variable->name;
  };
  EXPECT_EQ(fastest("nchw"), "p");
  EXPECT_EQ(fastest("nhwc"), "q");
}

TEST(Plan, ASlidingWindowReadsEachElementOnce) {
  const Plan made = plan("g64mb8ic64oc64_ih56kh3ph1",
                         "blocks=g/hold=b/walk=n,h,w/threads=w4,g16/unroll=kh3,kw3,h2,w7/columns=g4")
                        ->plan;
  EXPECT_EQ(made.multiply.products.size(), 9U * 2 * 7);
  EXPECT_EQ(made.multiply.reads[0].access.transfers.size(), 4U * 9);
  EXPECT_EQ(made.multiply.reads[0].access.transfers[0].lanes, 4);
}

TEST(Plan, APackedPanelIsABufferAtAnOuterLoop) {
  const Plan made = plan(format("--dt=f32 {}", kLayer),
                         "blocks=oc/stage=b1/walk=n,h,w/loop=kh,kw,ic/unroll=w6,oc2/columns=oc8", "avx2")
                        ->plan;
  EXPECT_EQ(made.buffers.at(0).slot_bytes, 16 * 128 * 9 * 4);
  EXPECT_TRUE(made.resources.rings.empty());
  EXPECT_EQ(made.multiply.reads[1].access.transfers.size(), 2U);
}

TEST(Plan, ARowOfTapsIsPackedWithoutZeros) {
  const Plan made = plan("--dt=f32 --dir=bwd_d --wtag=oihw mb1ic32oc64ih14kh3sh2ph1",
                         "blocks=h,w,ic/stage=b1/loop=fh,fw,h7,kh,kw,oc/unroll=w7/columns=ic16", "avx512")
                        ->plan;
  EXPECT_EQ(made.buffers.at(0).slot_bytes, 16 * 64 * 4 * 4 * 4);  // two phases of two taps along each axis
}

TEST(Plan, TheTilesOfAPanelAskForEveryLineOfTheNextOnce) {
  constexpr int64_t kPanelBytes = 64 * 32 * 4;
  const Plan made = plan("--dt=f32 --wtag=aBdc32b --stag=nwc --dtag=nwc g1mb1ic64oc96iw24kw1",
                         "blocks=w/loop=oc3,w4,ic/unroll=ic4,w6,oc2/columns=oc16", "avx512")
                        ->plan;
  std::multiset<int64_t> asked;
  std::multiset<int64_t> next_panel;
  for (int64_t line = 0; line < kPanelBytes / 64; line++) next_panel.insert(2 * kPanelBytes + 64 * line);
  for (int64_t turn = 0; turn < int64_t{4} * 16; turn++) {
    const ExprMap<Expr> at{{made.loops[1].variable, 1},
                           {made.loops[2].variable, turn / 16},
                           {made.loops[3].variable, turn % 16}};
    for (const Transfer& hint : made.multiply.prefetches.later.at(0).transfers)
      asked.insert(evaluate(substitute(hint.offset, at)));
  }
  EXPECT_EQ(asked, next_panel);
}

TEST(Plan, PhasesSkipTheTapsOfOthers) {
  constexpr std::string_view kStrided = "--dir=bwd_d mb8ic64oc64_ih56kh3sh2ph1";
  constexpr std::string_view kApart =
      "fuse=p:n+h+w/walk=fh,fw,p/loop=kh,kw,oc/stage=a,b/unroll=oc4/rows=p64/columns=ic64/depth=oc16";
  const Plan made = plan(kStrided, kApart, "sm_90a", StructuralZeros::Refused)->plan;
  int64_t taps = 0;
  for (const int phase : {0, 1})
    taps += evaluate(substitute(made.loops[3].end - made.loops[3].begin, {{made.loops[0].variable, phase}}));
  EXPECT_EQ(taps, 3);
  constexpr std::string_view kTogether =
      "fuse=p:n+h+w,q:fh+fw+ic/walk=p/loop=kh,kw,oc/stage=a,b/unroll=oc4/rows=p64/columns=q256/depth=oc16";
  EXPECT_TRUE(plan(kStrided, kTogether)->plan.gemm.structural_zeros);
  EXPECT_THAT(plan(kStrided, kTogether, "sm_90a", StructuralZeros::Refused).rejection().reason,
              HasSubstr("structural zeros"));
}

TEST(Plan, OffsetsWidenPastTwoGigabytes) {
  EXPECT_EQ(plan("mb4096ic128oc128_ih56kh3ph1", kIm2col)->plan.index_bits, 64);
}

TEST(Plan, ASplitSumEndsInAMap) {
  const Result<Planned> made = plan("mb2ic128oc128_ih14kh3ph1", format("{}/sum=pieces3", kIm2col));
  EXPECT_FALSE(made->plan.output);
  EXPECT_EQ(evaluate(made->finish.at(0).dims[1].extent), 3);
}

TEST(Plan, RejectionsGiveTheirReason) {
  const auto reason = [](std::string_view text, const char* target = "sm_90a") {
    return plan(kLayer, text, target).rejection().reason;
  };
  EXPECT_THAT(reason(kIm2col, "sm_80"), HasSubstr("no instruction of 64 rows"));
  EXPECT_THAT(reason(format("{}/occupancy=4", kHalo)), HasSubstr("registers"));
  EXPECT_THAT(
      reason("fuse=p:n+h+w/walk=p/loop=ic,kh,kw/stage=a20,b20/unroll=ic4/rows=p64/columns=oc128/depth=ic16"),
      HasSubstr("shared memory"));
  EXPECT_THAT(reason("fuse=p:n+h+w/walk=p/loop=ic,kh,kw/rows=p64/columns=oc128/depth=ic16"),
              HasSubstr("both operands staged"));
}

}  // namespace
}  // namespace convjit
