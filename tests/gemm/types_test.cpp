#include <cmath>
#include <limits>

#include "gemm/machines.h"
#include "gemm/random_problems.h"
#include "layout/tag.h"
#include "lower/lower.h"
#include "plan/plan.h"
#include "support/input_error.h"

namespace convjit::gemm_test {
namespace {

using enum Scalar;

class Types : public OnEachMachine {
 protected:
  Bytes reorder(const std::vector<int64_t>& sizes, const TensorFormat& from, const TensorFormat& to,
                Bytes src, Bytes dst) const {
    const Executable executable(cache(), lower(*choose_reorder(sizes, from, to, 16, target())));
    return run(executable, {{argument::kSrc, std::move(src)}, {argument::kDst, std::move(dst)}});
  }

  void expect_converts(Scalar from, Scalar to, const std::vector<double>& values) const {
    const std::vector<int64_t> sizes{std::ssize(values)};
    const Layout dense = tag_layout("a", sizes);
    const Bytes src = encode_all(from, values);
    const Bytes dst = reorder(sizes, {from, dense}, {to, dense}, src, Bytes(bytes(to, sizes[0])));
    for (int64_t i = 0; i < sizes[0]; i++) {
      const double value = load_element(from, src.data(), i);
      const double wanted = decode(to, encode(to, value));
      const double found = load_element(to, dst.data(), i);
      // A NaN's sign is not kept by every conversion.
      const bool same = std::isnan(value)
                            ? (std::isnan(wanted) ? std::isnan(found) : std::abs(found) == std::abs(wanted))
                            : found == wanted && std::signbit(found) == std::signbit(wanted);
      ASSERT_TRUE(same) << format("{} {} became {} {}, not {}", name(from), value, name(to), found, wanted);
    }
  }
};

TEST_P(Types, TheListedCases) {
  const std::vector<std::string> tokens{"--batch=" CONVJIT_SOURCE_DIR "/tests/data/types.txt"};
  const std::vector<Case> layers = read_cases(tokens);
  ASSERT_GT(layers.size(), 100U);
  for (const Case& layer : layers) EXPECT_TRUE(is_right(layer));
}

// --gtest_random_seed=N draws other problems.
TEST_P(Types, RandomProblemsUnderRandomTilings) {
  RandomProblems random(GTEST_FLAG_GET(random_seed));
  int checked = 0;
  while (checked < 40) {
    const Case layer = parse_case(random.any());
    SearchOptions options;
    if (random.below(4) == 0) options.workspace_limit = 0;
    const std::vector<Candidate> candidates = rank_candidates(layer.problem, target(), options);
    const Tiling& tiling = candidates.at(random.below(std::ssize(candidates))).tiling;
    options.tiling = to_string(tiling);
    if (!plan_candidate(layer.problem, target(), options, tiling)) continue;
    EXPECT_TRUE(is_right(layer, options));
    checked++;
  }
}

TEST_P(Types, EveryValueOfTheNarrowTypesConverts) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const Scalar narrow : {E4M3, E5M2, E2M1, S8, U8}) {
    std::vector<double> values;
    for (int pattern = 0; pattern < 1 << bits(narrow); pattern++) values.push_back(decode(narrow, pattern));
    for (const Scalar to : {F64, F32, F16, BF16, E4M3, E5M2, E2M1, S32, S8, U8})
      expect_converts(narrow, to, values);

    // Each tie with its nearest neighbours in f32 and in f64, which only a single rounding tells apart.
    std::erase_if(values, [](double value) { return !std::isfinite(value); });
    values.insert(values.end(), {65536, -65536});
    std::sort(values.begin(), values.end());
    std::vector<double> edges{kInfinity, -kInfinity, std::nan(""), 1e30, -1e30, 1e-30, -1e-30};
    for (size_t i = 1; i < values.size(); i++) {
      const double tie = (values[i - 1] + values[i]) / 2;
      edges.insert(edges.end(), {values[i], tie, tie * (1 + 0x1p-23), tie * (1 - 0x1p-23),
                                 tie * (1 + 0x1p-52), tie * (1 - 0x1p-52)});
    }
    for (const Scalar from : {F64, F32, F16, BF16}) expect_converts(from, narrow, edges);
  }
}

// With odd sizes, transposing parts the two halves of most bytes. The gaps must keep what they held.
TEST_P(Types, Fp4IsTransposedAndLeavesHalfBytesAlone) {
  const std::vector<int64_t> sizes{5, 7};
  std::vector<double> values;
  for (int i = 0; i < 35; i++) values.push_back(decode(E2M1, i * 7 % 16));
  const TensorFormat to{E2M1, strided_layout(sizes, std::vector<int64_t>{1, 9})};
  const Bytes before(bytes(E2M1, to.layout.span()), 0x5A);
  Bytes wanted = before;
  for (int i = 0; i < 35; i++) store_element(E2M1, wanted.data(), i / 7 + i % 7 * 9, values[i]);
  EXPECT_EQ(reorder(sizes, {E2M1, tag_layout("ab", sizes)}, to, encode_all(E2M1, values), before), wanted);
}

TEST_P(Types, OperandsAreConvertedFirst) {
  const SearchOptions to_f16{.tiling = "convert=f16/blocks=n,oc,w/loop=ic,kw"};
  expect_right("--dt=f4_e2m1,f8_e5m2:f8_e4m3:f32 --attr-post-ops=sum mb2ic6oc5iw7kw3pw1", to_f16);
  expect_right("--attr-fpmath=f16,any mb2ic6oc5iw7kw3pw1", to_f16);
  for (const std::string options :
       {"--dt=f32", "--attr-fpmath=tf32", "--attr-fpmath=bf16", "--dt=bf16", "--dt=s8"}) {
    const Problem problem = parse_case(options + " mb2ic6oc5iw7kw3pw1").problem;
    EXPECT_TRUE(refuses([&] { compile(problem, to_f16); }, "does not allow converting"));
  }
}

TEST_P(Types, LongFp8SumsArePromoted) {
  if (target().find(MatrixOpcode::Wgmma) == nullptr) GTEST_SKIP() << "the target has no fp8 instruction";
  for (const auto& [channels, promoted] : {std::pair(128, false), {1024, true}}) {
    const Case layer = parse_case(format("--dt=f8_e4m3:f8_e4m3:f32 mb1ic{}oc64ih8kh3ph1", channels));
    for (const std::string sum : {"", "/sum=pieces2"}) {
      const SearchOptions options{
          .tiling =
              "walk=h,w/loop=ic/stage=a2/loop=kh3,kw3/stage=b/unroll=ic4/rows=h8,w8/columns=oc64/depth=ic32" +
              sum};
      if (!promoted && !sum.empty()) continue;
      EXPECT_EQ(choose(layer.problem, target(), options).sequence->plans.at(0).totals.has_value(), promoted);
      EXPECT_TRUE(is_right(layer, options));
    }
  }
}

// Rows of 15 bytes overlap, and the tile overhangs the last of them.
TEST_P(Types, FusedWindowsStayInsideTheirTensor) {
  if (target().find(MatrixOpcode::Wgmma) == nullptr) GTEST_SKIP() << "the tiling needs wgmma";
  expect_right("--deconv --dir=BWD_D --dt=f16:s8:u8 mb2ic16oc5iw14ow16kw3",
               {.tiling = "fuse=x:kw+oc/stage=b1/walk=n,w/stage=a/rows=w64/columns=ic16/depth=x32/stage=c"});
}

CONVJIT_ON_EACH_MACHINE(Types);

TEST(MatrixInstructions, ServeEveryTypeThatHasOneOrWidensToOne) {
  const std::vector<Case> layers = parse_cases(R"(
      --dir=fwd,bwd_d,bwd_w --dt=f8_e4m3,f4_e2m1 mb32ic128oc128ih28kh3ph1
      --dt=f32 --attr-fpmath=tf32,bf16 mb32ic128oc128ih28kh3ph1
      --reset --dir=fwd,bwd_d --dt=s8 mb32ic128oc128ih28kh3ph1
      --dir=bwd_d,bwd_w --dt=f8_e5m2:f8_e4m3:f32 --attr-fpmath=tf32 mb32ic128oc128ih28kh3ph1)");
  for (const Case& layer : layers) {
    for (const char* target : {"sm_90a", "sm_80"}) {
      const Choice choice = choose(layer.problem, find_target(target), {});
      EXPECT_TRUE(std::ranges::any_of(choice.sequence->plans,
                                      [](const Plan& plan) { return plan.matrix().has_value(); }))
          << target << " " << replay_line(layer.problem, choice.candidate.tiling);
    }
  }
}

}  // namespace
}  // namespace convjit::gemm_test
