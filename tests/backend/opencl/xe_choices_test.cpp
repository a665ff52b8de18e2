// What the search offers and picks on Xe, for the layers of real networks.
#include "backend/opencl/convolutions.h"
#include "support/files.h"
#include "text/case.h"

namespace convjit::opencl_test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class XeChoices : public testing::TestWithParam<std::string> {
 protected:
  void for_resnet(const std::string& settings, const SearchOptions& options,
                  const std::function<void(const Problem&, const Choice&)>& check) const {
    const std::vector<Case> layers =
        parse_cases("--dir=FWD_D " + settings + "\n" +
                    read_file(CONVJIT_SOURCE_DIR "/bench/suites/resnet50.txt", 1 << 20));
    ASSERT_EQ(layers.size(), 23);
    for (const Case& layer : layers) {
      const Choice choice = choose(layer.problem, target_, options);
      SCOPED_TRACE(to_string(layer.problem) + " " + to_string(choice.candidate.tiling));
      EXPECT_TRUE(multiplying(choice).matrix());
      check(layer.problem, choice);
    }
  }

  std::vector<std::string> candidates(const std::string& line) const {
    std::vector<std::string> texts;
    for (const Candidate& candidate : rank_candidates(parse(kLast + line), target_, {}))
      texts.push_back(to_string(candidate.tiling));
    return texts;
  }

  static void expect_alone(const Problem& /*problem*/, const Choice& choice) {
    EXPECT_EQ(choice.sequence->plans.size(), 1);
    EXPECT_EQ(choice.workspace_bytes, 0);
  }

  Target target_ = find_target(GetParam());
};

TEST_P(XeChoices, BlockedLayoutsAreReadInPlace) {
  const std::string blocked = "--dt=bf16 --stag=ABcd32a16b --dtag=ABcd32a16b";
  for_resnet(blocked, {}, expect_alone);
  for_resnet(format("{} --wtag=ABcd8b{}a2b", blocked, target_.lanes), {}, expect_alone);
}

TEST_P(XeChoices, StemsAndFp8NeedNoWorkspace) {
  for (const char* types : {"--dt=bf16", "--dt=f8_e4m3:f8_e4m3:bf16"})
    for_resnet(kLast + types, {.workspace_limit = 0}, expect_alone);
}

TEST_P(XeChoices, NoResultIsStoredAsSingleBytes) {
  for_resnet(kLast + "--dt=u8:s8:u8", {}, [](const Problem& /*problem*/, const Choice& choice) {
    for (const Transfer& transfer : multiplying(choice).output.value().stores[0].write.transfers)
      EXPECT_GT(transfer.lanes, 1);
  });
}

TEST_P(XeChoices, StridedLayersOfOneTapReadRectangles) {
  if (!target_.rectangle_messages) GTEST_SKIP() << "the target has no 2D block messages";
  for_resnet(kLast + "--dt=bf16", {}, [](const Problem& problem, const Choice& choice) {
    if (problem.axes[0].taps > 1 || problem.axes[0].stride == 1) return;
    for (const Multiply::Read& read : multiplying(choice).multiply.reads)
      EXPECT_TRUE(std::holds_alternative<RectangleTransfer>(read.access.transfers.at(0).kind));
  });
}

TEST_P(XeChoices, OfferEveryWayToShareASum) {
  const std::vector<std::string> small =
      candidates("--dir=FWD_D --dt=s8:s8:s32 --attr-deterministic=false mb1ic512oc128ih7kh3ph1");
  EXPECT_THAT(small,
              Contains(AllOf(ContainsRegex("threads=ic[248]"), HasSubstr("rows="), Not(HasSubstr("stage")))));
  EXPECT_THAT(small, Contains(AllOf(HasSubstr("sum=atomic"), HasSubstr("rows="))));
  EXPECT_THAT(candidates("--dir=BWD_W --dt=bf16 mb32ic128oc128ih28kh3ph1"),
              Contains(HasSubstr("sum=stream")));
}

TEST_P(XeChoices, FitTheInstructionAndTheTileToTheLayer) {
  EXPECT_THAT(candidates("--dir=FWD_D --dt=f16 mb32ic128oc192ih14kh3ph1"),
              AllOf(Contains(HasSubstr("rows=n8")), Contains(ContainsRegex("unroll=[^/]*[hw]7")),
                    Contains(ContainsRegex("(unroll|threads)=[^/]*oc3"))));
  for (const int rows : {1, 2, 4})
    EXPECT_THAT(candidates(format("--dir=FWD_D --dt=f16 mb1ic512oc512iw{}kw1", rows))[0],
                HasSubstr(format("rows=w{}", rows)));
}

INSTANTIATE_TEST_SUITE_P(On, XeChoices, testing::Values("xe-hpg", "xe-hpc"),
                         [](const auto& info) { return info.param.substr(3); });

TEST(XeReads, TakeOverlappingWindowsOnceAndAreAskedForFromTheStart) {
  const Target target = find_target("xe-hpc");
  const Choice choice =
      choose(parse(kLast + "--dir=FWD_D --dt=bf16 mb1ic64oc64ih3kh3ph1iw30kw3pw1"), target,
             {.tiling = "walk=h,w,oc/loop=ic,kh/threads=oc2/unroll=kw3,w3/rows=w8/columns=oc16/depth=ic16"});
  expect_right(*make_sim_backend(target), target, choice);
  const Multiply& multiply = multiplying(choice).multiply;
  int rows = 0;
  for (const Transfer& transfer : multiply.reads[0].access.transfers) rows += transfer.lanes;
  EXPECT_LE(rows, 32);  // of 26 that differ, and 72 that are multiplied
  EXPECT_FALSE(multiply.prefetches.first.empty());
}

}  // namespace
}  // namespace convjit::opencl_test
