// f32 factors are rounded to the nearest tf32 on every way to a matrix instruction.
#include <gmock/gmock.h>

#include <set>

#include "gemm/machines.h"

namespace convjit::gemm_test {
namespace {

using testing::HasSubstr;

// Where a plan rounds. Unless `keep`, it then no longer does.
std::set<std::string> roundings(Plan& plan, bool keep) {
  std::set<std::string> places;
  const auto note = [&](bool& rounds, const char* place) {
    if (std::exchange(rounds, rounds && keep)) places.insert(place);
  };
  for (Multiply::Read& read : plan.multiply.reads) note(read.access.rounds_to_tf32, "fragments");
  for (Buffer& buffer : plan.buffers) {
    if (auto* tiles = std::get_if<TmaCopy>(&buffer.copy)) note(tiles->map.rounds_to_tf32, "tile copy");
    if (auto* threads = std::get_if<ThreadCopy>(&buffer.copy))
      note(threads->from.rounds_to_tf32, "thread copy");
  }
  return places;
}

class Tf32 : public OnEachMachine {
 protected:
  void SetUp() override {
    OnEachMachine::SetUp();
    if (!IsSkipped() && std::ranges::none_of(target().matrices, &MatrixInstruction::tf32))
      GTEST_SKIP() << "the target has no tf32 instruction";
  }

  // One tiling for each set of places that the schemes' proposals round in.
  std::map<std::set<std::string>, std::string> ways(const Problem& problem) const {
    constexpr size_t kTried = 60;
    std::map<std::set<std::string>, std::string> found;
    const std::vector<Candidate> candidates = rank_candidates(problem, target(), {});
    for (size_t i = 0; i < candidates.size(); i += 1 + candidates.size() / kTried) {
      const Result<Choice> choice = plan_candidate(problem, target(), {}, candidates[i].tiling);
      for (Plan plan : choice ? choice->sequence->plans : std::vector<Plan>()) {
        if (plan.matrix()) found.try_emplace(roundings(plan, true), to_string(candidates[i].tiling));
      }
    }
    return found;
  }
};

TEST_P(Tf32, EveryWayRoundsAndTheCheckSeesTruncation) {
  for (const Case& layer :
       parse_cases("--attr-fpmath=tf32 --dir=fwd,BWD_WB --stag=axb --dtag=axb mb4ic64oc64ih12kh3 "
                   "--dir=fwd --stag=abx --alignment=4 mb2ic64oc64ih12kh3")) {
    const auto found = ways(layer.problem);
    EXPECT_FALSE(found.empty());
    for (const auto& [places, tiling] : found) {
      SCOPED_TRACE(replay_line(layer.problem, tiling));
      const auto truncate = [](Plan& plan) { roundings(plan, false); };
      EXPECT_TRUE(is_right(layer, {.tiling = tiling}));
      EXPECT_THAT(verify(layer, {.tiling = tiling}, TestData::Reals, truncate), HasSubstr("expected"));
      EXPECT_THAT(verify(layer, {.tiling = tiling}, TestData::Unrounded, truncate), HasSubstr("too small"));
    }
  }
}

TEST_P(Tf32, TiesGoToEvenAndSpecialValuesStay) {
  // Each input, and what it becomes.
  const std::vector<std::pair<uint32_t, uint32_t>> kPatterns{
      {0x3f800fff, 0x3f800000}, {0x3f801000, 0x3f800000}, {0x3f801001, 0x3f802000}, {0x3f803000, 0x3f804000},
      {0xbf803000, 0xbf804000}, {0xbf802fff, 0xbf802000}, {0x3fffffff, 0x40000000}, {0x7f7fe000, 0x7f7fe000},
      {0xff800000, 0xff800000}, {0x7f800001, 0x7fc00000}, {0x7fffffff, 0x7fc00000}};
  constexpr int kChannels = 64;
  constexpr int kPixels = 64;
  Bytes src(sizeof(float) * kChannels * kPixels);
  for (size_t i = 0; i < kPatterns.size(); i++)
    store_pattern(Scalar::F32, src.data(), i * kChannels, kPatterns[i].first);
  const Bytes ones = encode_all(Scalar::F32, std::vector<double>(size_t{kChannels} * kChannels, 1));
  for (const Case& layer :
       parse_cases("--attr-fpmath=tf32 --dir=fwd --stag=axb --dtag=axb --wtag=oiw --alignment=16,4 "
                   "mb1ic64oc64iw64kw1")) {
    for (const auto& [places, tiling] : ways(layer.problem)) {
      const Bytes dst = run(compile(layer.problem, {.tiling = tiling}).executable,
                            {{argument::kSrc, src}, {argument::kWeights, ones}, {argument::kDst, src}});
      for (size_t i = 0; i < kPatterns.size(); i++) {
        EXPECT_THAT(load_element(Scalar::F32, dst.data(), i * kChannels),
                    testing::NanSensitiveDoubleEq(decode(Scalar::F32, kPatterns[i].second)))
            << std::hex << kPatterns[i].first << " with " << tiling;
      }
    }
  }
}

TEST_P(Tf32, TheBiasGradientIsSummedBeforeRounding) {
  Problem problem = parse_case("--attr-fpmath=tf32 --dir=BWD_WB mb4ic64oc64ih16kh1").problem;
  const Bytes gradients = encode_all(Scalar::F32, std::vector<double>(size_t{4} * 64 * 256, 1 + 0x1p-12));
  for (const auto& [places, tiling] : ways(problem)) {
    const std::string fused = tiling.find("bias") == std::string::npos ? "bias/" + tiling : tiling;
    if (!plan_candidate(problem, target(), {}, parse_tiling(fused))) continue;
    const Bytes bias = run(compile(problem, {.tiling = fused}).executable,
                           {{argument::kSrc, gradients},
                            {argument::kDst, gradients},
                            {argument::kWeights, gradients},
                            {argument::kBias, gradients}},
                           argument::kBias);
    EXPECT_EQ(load_element(Scalar::F32, bias.data(), 0), 1024.25) << fused;
  }
}

CONVJIT_ON_XE_TOO(Tf32);

}  // namespace
}  // namespace convjit::gemm_test
