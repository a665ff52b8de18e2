// What the planner does for Xe alone, checked in the simulator.
#include <map>
#include <random>
#include <set>

#include "backend/opencl/convolutions.h"
#include "support/arithmetic.h"

namespace convjit::opencl_test {
namespace {

using testing::HasSubstr;

// Fused pixels are evenly spaced only in some layers.
bool reads_directly(const Candidate& candidate) {
  const std::string text = to_string(candidate.tiling);
  return text.find("stage") == std::string::npos && text.find("fuse") == std::string::npos &&
         text.find("rows") != std::string::npos;
}

// Tails, padding, strides and dilation along the rows, which the bounds check must cover, for each type and
// form.
TEST(OpenClRectangles, AreRightInTheSimulator) {
  const Target target = find_target("xe-hpc");
  const auto simulator = make_sim_backend(target);
  for (const char* line :
       {"--dir=FWD_B --dt=bf16 mb2ic64oc80ih3kh3ph1iw13kw3pw1",
        "--dir=FWD_B --dt=f16:f16:f32 mb1ic96oc64ih2kh1iw45kw3sw2dw4pw9",
        "--dir=FWD_D --dt=u8:s8:s32 mb1ic128oc32ih3kh2iw35kw2pw-1",
        "--dir=FWD_D --dt=bf16 --alignment=64 --attr-post-ops=sum mb1ic64oc64ih9kh1",
        "--dir=BWD_D --dt=bf16 mb2ic64oc64ih3kh3ph1iw21kw3pw1",
        "--dir=BWD_D --dt=bf16 mb1ic64oc96ih4kh3sh2ph1iw37kw3sw2pw1",
        "--deconv --dir=FWD_D --dt=s8:s8:f32 --wtag=ihwo mb1ic128oc64ih2kh1iw11kw3pw1",
        // Narrow rows, reshaped along the pixels, the output channels and k.
        "--dir=FWD_B --dt=bf16 mb2ic16oc16ih3kh3ph1iw37kw3pw1",
        "--dir=FWD_D --dt=s8:s8:s32 mb1ic32oc32ih2kh2iw45kw3sw2pw2", "--dir=FWD_D --dt=f16 mb1ic32oc64ih7kh1",
        "--dir=BWD_D --dt=bf16 mb1ic32oc96ih7kh1", "--dir=BWD_W --dt=bf16 mb2ic16oc48ih3kh3ph1iw71kw3pw1",
        "--dir=BWD_W --dt=f16 mb3ic32oc64ih5kh1",
        "--dir=BWD_WB --dt=bf16:f32:bf16 mb2ic64oc80ih4kh2iw41kw3sw2dw1pw3"}) {
    const Problem problem = parse(kLast + line);
    int checked = 0;
    for (const Candidate& candidate : rank_candidates(problem, target, {})) {
      if (checked == 4 || !reads_directly(candidate)) continue;
      const Result<Choice> choice = plan_candidate(problem, target, {}, candidate.tiling);
      if (!choice) continue;
      expect_right(*simulator, target, *choice);
      for (const Multiply::Read& read : multiplying(*choice).multiply.reads)
        EXPECT_TRUE(std::holds_alternative<RectangleTransfer>(read.access.transfers.at(0).kind))
            << line << " " << to_string(candidate.tiling);
      checked++;
    }
    EXPECT_GT(checked, 0) << line;
  }
}

// Few of the general random problems are aligned enough for rectangles. These all are, and half of the
// tilings get a fold that the scheme did not ask for. CONVJIT_TEST_DRAWS lengthens it.
TEST(OpenClRectangles, AreRightForRandomProblemsAndFolds) {
  const Target target = find_target("xe-hpc");
  const auto simulator = make_sim_backend(target);
  std::mt19937 random(1);
  const auto pick = [&](std::vector<int> choices) { return choices[random() % choices.size()]; };
  const char* const setting = std::getenv("CONVJIT_TEST_DRAWS");
  const int draws = setting != nullptr ? std::stoi(setting) : 40;
  int with_rectangles = 0;
  for (int draw = 0; draw < draws; draw++) {
    const char* const kinds[] = {"FWD_B --dt=bf16", "BWD_D --dt=f16", "BWD_W --dt=bf16:f32:bf16",
                                 "FWD_D --dt=u8:s8:s32"};
    const int taps = pick({1, 1, 2, 3});
    std::string line = format("--dir={} ", kinds[draw % 4]);
    for (const auto& [name, choices] :
         std::initializer_list<std::pair<const char*, std::vector<int>>>{{"--alignment=", {16, 16, 64}},
                                                                         {" mb", {1, 2}},
                                                                         {"ic", {16, 32, 32, 48, 64}},
                                                                         {"oc", {16, 32, 48, 64}},
                                                                         {"iw", {9, 31, 64, 70}},
                                                                         {"kw", {taps}},
                                                                         {"sw", {1, 1, 2}},
                                                                         {"dw", {0, 0, 2}},
                                                                         {"pw", {0, taps - 1}}})
      line += format("{}{}", name, pick(choices));
    const Problem problem = parse(kLast + line);
    std::vector<Candidate> candidates = rank_candidates(problem, target, {});
    std::erase_if(candidates, [](const Candidate& candidate) { return !reads_directly(candidate); });
    if (candidates.empty()) continue;
    Tiling tiling = candidates[random() % candidates.size()].tiling;
    const auto unrolled = std::ranges::find(tiling.loops, Binding::Unroll, &Split::binding);
    if (random() % 2 == 0 && unrolled != tiling.loops.end())
      std::rotate(unrolled, unrolled + 1, tiling.loops.end());
    const Result<Choice> choice = plan_candidate(problem, target, {}, tiling);
    if (choice && expect_right(*simulator, target, *choice).find("2d_block_read") != std::string::npos)
      with_rectangles++;
  }
  EXPECT_GE(with_rectangles, draws / 2);
}

// Every tap lies in the padding: provably with exact sizes, and else only as it turns out.
TEST(OpenClPipeline, MayHaveNoStep) {
  const Target target = find_target("xe-lp");
  const Problem problem = parse(kLast + "--dir=FWD_B --dt=f32 mb2ic8oc8iw1ow1kw2dw2pw1");
  for (const int slots : {2, 3}) {
    for (const bool exact : {false, true}) {
      SearchOptions options{.tiling =
                                format("walk=n,w/loop=ic,kw/stage=a{0},b{0}/unroll=ic4/threads=oc8", slots)};
      options.exact_sizes = exact;
      expect_right(*make_sim_backend(target), target, choose(problem, target, options));
    }
  }
}

// With one core, blocks walk several tiles, and each tile starts in another slot.
TEST(OpenClPipeline, OfThreeSlotsTakesAnyNumberOfSteps) {
  Target target = find_target("xe-lp");
  target.units = 1;
  const SearchOptions options{.tiling = "walk=n,w/loop=ic/stage=a3,b3/unroll=ic4/threads=oc8,w4"};
  for (const int steps : {1, 2, 3, 4, 7}) {
    const Problem problem = parse(kLast + format("--dir=FWD_D --dt=f32 mb3ic{}oc8iw9kw1", 4 * steps));
    EXPECT_THAT(expect_right(*make_sim_backend(target), target, choose(problem, target, options)),
                HasSubstr("barrier_signal"));
  }
}

TEST(OpenClPipeline, IsAsDeepAsTheTargetAllows) {
  const Problem problem = parse(kLast + "--dir=FWD_D --dt=f32 mb2ic64oc8iw9kw1");
  const auto depth = [&](const char* target, const char* stages) {
    const Result<Choice> choice =
        plan_candidate(problem, find_target(target), {},
                       parse_tiling(format("walk=n,w/loop=ic/stage={}/unroll=ic4/threads=oc8,w4", stages)));
    return choice ? multiplying(*choice).resources.buffers[0].depth : 0;
  };
  EXPECT_EQ(depth("xe-lp", "a,b"), 3);
  EXPECT_EQ(depth("opencl", "a,b"), 2);
  EXPECT_EQ(depth("opencl", "a3,b3"), 0);
  EXPECT_EQ(depth("xe-lp", "a2,b3"), 0);
  EXPECT_EQ(depth("xe-lp", "a4,b4"), 0);
}

TEST(Dpasw, NeedTheSameLoopsInEveryBlock) {
  const Target target = find_target("xe-hpg");
  const auto plan = [&](const char* line, const char* tiling) {
    return plan_candidate(
        parse(kLast + line), target, {},
        parse_tiling(format(
            "{}/stage=a2,b2/threads=w2/rows=w2/columns=oc2/unroll=w2,oc2/rows=w4/columns=oc8/depth=ic32",
            tiling)));
  };
  const char* const line = "--dir=FWD_B --dt=u8:s8:f32 mb2ic72oc40ih2kh1iw37kw3pw1";
  const Result<Choice> choice = plan(line, "blocks=n,h,w,oc/loop=ic,kw");
  ASSERT_TRUE(choice) << choice.rejection().reason;
  // The rows of a warp's two fragments are one block.
  EXPECT_THAT(expect_right(*make_sim_backend(target), target, *choice),
              testing::AllOf(HasSubstr("u8_i8_split_matrix_mad_k32"), HasSubstr("block_read8")));
  for (const Result<Choice>& refused :
       {plan(line, "walk=n,h,w,oc/loop=ic,kw"), plan(line, "sum=pieces2/blocks=n,h,w,oc/loop=ic,kw")}) {
    ASSERT_FALSE(refused);
    EXPECT_THAT(refused.rejection().reason, HasSubstr("the same loops"));
  }
  // A dpas would skip the taps at which a block's row lies in the padding.
  const Result<Choice> padded =
      plan("--dir=FWD_B --dt=u8:s8:f32 mb2ic72oc40ih4kh3ph1iw37kw1", "blocks=n,h,w,oc/loop=ic,kh");
  ASSERT_TRUE(padded) << padded.rejection().reason;
  for (const Counter& loop : multiplying(*padded).loops)
    EXPECT_TRUE(loop.begin->variability == Variability::Size && loop.end->variability == Variability::Size);
  expect_right(*make_sim_backend(target), target, *padded);
}

// How often the first warp uses the busiest bank, over the least that so many bytes allow. XeHPG has 32 of 8
// bytes, and the others are taken to have 16 of 4.
int64_t conflicts(const Plan& plan, const Access& access, const Transfer& transfer,
                  std::span<const Counter> pieces = {}) {
  const int banks = plan.target.name == "xe-hpg" ? 32 : 16;
  if (std::holds_alternative<BlockTransfer>(transfer.kind)) return 1;  // a block is consecutive words
  std::set<int64_t> words;
  for (int64_t lane = 0; lane < plan.target.lanes; lane++) {
    ExprMap<Expr> values;
    for_each_variable(transfer.offset, [&](const Expr& v) {
      values[v] = v == plan.lane ? lane : v == plan.member ? lane / plan.multiplier().threads : 0;
    });
    int64_t rest = lane;
    for (auto piece = pieces.rbegin(); piece != pieces.rend(); rest /= evaluate(piece++->end))
      values[piece->variable] = rest % evaluate(piece->end);
    const int64_t offset = evaluate(substitute(transfer.offset, values));
    for (int byte = 0; byte < transfer.lanes * bytes(access.storage.type); byte++)
      words.insert((offset + byte) / (banks / 4));
  }
  std::vector<int64_t> uses(banks);
  for (const int64_t word : words) uses[word % banks]++;
  return ceil_div(std::ranges::max(uses), ceil_div(std::ssize(words), banks));
}

void expect_no_conflicts(const char* target, const std::string& type, const std::string& inside) {
  const std::string tiling = "blocks=n,w,oc/loop=ic/stage=a2,b2/" + inside;
  SCOPED_TRACE(format("--target={} --tiling={}", target, tiling));
  const Choice choice = choose(parse(kLast + "--dir=FWD_D --dt=" + type + " mb2ic256oc64iw64kw1"),
                               find_target(target), {.tiling = tiling});
  const Plan& plan = multiplying(choice);
  for (const Multiply::Read& read : plan.multiply.reads) {
    for (const Transfer& transfer : read.access.transfers)
      EXPECT_EQ(conflicts(plan, read.access, transfer), 1) << read.access.storage.name;
  }
  for (const Buffer& buffer : plan.buffers) {
    const auto& copy = std::get<ThreadCopy>(buffer.copy);
    for (const Transfer& transfer : copy.to.transfers)
      EXPECT_EQ(conflicts(plan, copy.to, transfer, copy.pieces), 1) << buffer.name;
  }
}

TEST(OpenClPipeline, HasNoBankConflicts) {
  for (const int depths : {1, 2}) {
    for (const auto& [target, columns] : {std::pair("xe-hpg", 8), {"xe-hpg", 16}, {"xe-hpc", 16}})
      expect_no_conflicts(target, "bf16",
                          format("threads=w4/unroll=ic{}/rows=w8/columns=oc{}/depth=ic16", depths, columns));
    expect_no_conflicts("xe-lp", "f32", format("unroll=ic{}/threads=w4,oc8", 8 * depths));
  }
}

TEST(OpenClPipeline, TransposesWithoutBankConflicts) {
  const Choice choice = choose(
      parse(kLast + "--dir=BWD_W --dt=bf16 mb32ic64oc64iw4kw1"), find_target("xe-hpg"),
      {.tiling =
           "walk=oc,ic/loop=n,w/stage=a2,b2/threads=oc2,ic2/unroll=oc4,ic4/rows=oc8/columns=ic8/depth=n16"});
  for (const Buffer& buffer : multiplying(choice).buffers) {
    const auto& copy = std::get<ThreadCopy>(buffer.copy);
    // A thread stores a word of the buffer's row, and the next thread the next word.
    for (const Transfer& transfer : copy.to.transfers)
      EXPECT_EQ(coefficient(transfer.offset, copy.pieces.back().variable), 4) << buffer.name;
  }
}

// Candidates that differ only in their occupancy are the same tile in both modes.
TEST(OpenClRegisters, TheSmallFileIsTriedWhereMoreBlocksFit) {
  const Problem problem = parse(kLast + "--dir=FWD_D --dt=bf16 mb8ic64oc64ih28kh3ph1");
  for (const char* name : {"xe-hpg", "xe-hpc"}) {
    const Target target = find_target(name);
    std::map<std::string, std::map<int, bool>> large_by_occupancy;
    for (const Candidate& candidate : rank_candidates(problem, target, {})) {
      Tiling tiling = candidate.tiling;
      const int occupancy = std::exchange(tiling.occupancy, 1);
      if (const Result<Choice> choice = plan_candidate(problem, target, {}, candidate.tiling))
        large_by_occupancy[to_string(tiling)][occupancy] =
            multiplying(*choice).resources.registers.large_file;
    }
    int trials = 0;
    for (const auto& [tiling, modes] : large_by_occupancy) {
      if (modes.size() == 1) continue;
      EXPECT_FALSE(modes.rbegin()->second) << tiling;
      trials += modes.begin()->second ? 1 : 0;
    }
    EXPECT_GT(trials, 0) << name;
  }
}

}  // namespace
}  // namespace convjit::opencl_test
