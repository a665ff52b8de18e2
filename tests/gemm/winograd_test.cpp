// Winograd's convolution: when it is used, that it is right, and how far it errs.
#include "problem/winograd.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "check/check.h"
#include "compile/build.h"
#include "compile/devices.h"
#include "compile/kernel_cache.h"
#include "lower/lower.h"
#include "problem/arguments.h"
#include "reference/oracle.h"
#include "text/batch.h"

namespace convjit {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

const KernelCache& cpu() {
  static const KernelCache shared(open_device("cpu", "").backend);
  return shared;
}

std::string chosen(const std::string& text, const SearchOptions& options = {}) {
  return to_string(choose(parse_case(text).problem, find_target("avx512"), options).candidate.tiling);
}

// The model's favourite among the tilings with tiles of this side.
Choice with_tile(const Problem& problem, int tile) {
  const Target& target = cpu().backend().target();
  // Weights of `any` layout would be offered only the layer's own tile.
  Problem plain = problem;
  plain.weights.any = false;
  for (const Candidate& candidate : rank_candidates(plain, target, {})) {
    if (!to_string(candidate.tiling).starts_with(format("winograd={}", tile))) continue;
    if (Result<Choice> choice = plan_candidate(problem, target, {}, candidate.tiling))
      return std::move(*choice);
  }
  throw std::logic_error("no Winograd tiling for " + to_string(problem));
}

std::string fault_of(const KernelCache& cache, const Choice& choice) {
  const Executable executable(cache, lower(*choice.sequence));
  return check_convolution(cache.backend(), choice.problem, executable.workspace_bytes(),
                           [&](std::span<void* const> arguments) { executable.run(arguments, {}); })
      .failure;
}

TEST(Winograd, IsUsedOnlyWhereItIsAllowed) {
  const std::string layer = " mb1ic128oc128ih28kh3ph1";
  EXPECT_THAT(chosen("--alg=wino" + layer), StartsWith("winograd="));
  EXPECT_THAT(chosen("--alg=auto" + layer), StartsWith("winograd="));
  EXPECT_THAT(chosen("--alg=wino mb1ic1oc2ih4kh3"), StartsWith("winograd="));
  for (const std::string& tiling :
       {chosen(layer), chosen("--alg=auto mb1ic3oc16ih224kh3ph1"),
        chosen("--alg=auto --wtag=oihw mb1ic512oc512ih4kh3ph1"), chosen("--alg=auto" + layer + "sh2"),
        chosen("--alg=wino --dt=bf16" + layer), chosen("--alg=wino --dir=bwd_w" + layer),
        chosen("--alg=wino" + layer, {.structural_zeros = false}),
        chosen("--alg=wino" + layer, {.workspace_limit = 0})}) {
    EXPECT_THAT(tiling, Not(HasSubstr("winograd")));
  }
  const Result<Choice> forced = plan_candidate(parse_case(layer).problem, find_target("avx512"), {},
                                               parse_tiling(chosen("--alg=wino" + layer)));
  ASSERT_FALSE(forced);
  EXPECT_THAT(forced.rejection().reason, HasSubstr("--alg=wino"));
}

TEST(Winograd, IsRightInEveryDirectionAndLayout) {
  for (const Case& tested :
       parse_cases("--alg=wino --dir=FWD_B,bwd_d mb2ic19oc35_ih9kh3ph1_iw14kw3pw0 "
                   "--stag=nchw --dtag=nchw --wtag=oihw --deconv mb1ic8oc5_ih7oh9kh3ph0_iw6ow4kw3pw2 "
                   "--conv --dir=FWD_B --stag=nChw8c --dtag=nChw16c --wtag=any --dt=f32:f32:s8 "
                   "--attr-post-ops=sum:0.5+add:f32:per_tensor+relu mb1ic12oc20_ih8oh12kh3ph3")) {
    for (const int tile : kWinogradTiles) {
      const Choice choice = with_tile(tested.problem, tile);
      EXPECT_TRUE(choice.structural_zeros);
      EXPECT_EQ(fault_of(cpu(), choice), "") << replay_line(tested.problem, choice.candidate.tiling);
    }
  }
}

TEST(Winograd, TransformedWeightsReadBackFromTheirText) {
  for (const Case& tested : parse_cases("--alg=auto --dir=FWD_B,bwd_d --wtag=any,wino2:goihw,wino4:Goihw8g "
                                        "mb1ic20oc20ih9kh3 mb1ic1oc2ih9kh3")) {
    const Choice choice = with_tile(tested.problem, std::max(tested.problem.weights.winograd, 2));
    const Problem again = parse_case(to_string(choice.problem)).problem;
    EXPECT_TRUE(again.weights == choice.problem.weights) << to_string(choice.problem);
    EXPECT_EQ(fault_of(cpu(), choose(again, cpu().backend().target(), {})), "") << to_string(again);
  }
}

TEST(Winograd, RunsOnASimulatedGpu) {
  const KernelCache cache(open_device("sim", "sm_80").backend);
  const Choice choice = choose(parse_case("--alg=auto mb2ic9oc40ih7kh3ph1").problem, cache.backend().target(),
                               {.tiling = "winograd=4/blocks=g,p,oc/loop=ic/threads=oc32/unroll=p2"});
  EXPECT_EQ(fault_of(cache, choice), "");
}

TEST(Winograd, TheCheckStillSeesOneDroppedProduct) {
  const Choice choice = with_tile(parse_case("--alg=wino --wtag=oihw mb1ic2048oc4ih6kh3ph1").problem, 4);
  const Executable executable(cpu(), lower(*choice.sequence));
  const auto run = [&](std::span<void* const> arguments) {
    float& weight = *static_cast<float*>(arguments[argument::kWeights]);
    const float value = std::exchange(weight, weight - 1);
    executable.run(arguments, {});
    weight = value;
  };
  EXPECT_THAT(check_convolution(cpu().backend(), choice.problem, executable.workspace_bytes(), run).failure,
              StartsWith("on small integers, dst[0, 0, 1, 1] is "));
}

// The largest error, for inputs and weights that are uniform between `low` and 1.
double largest_error(int tile, int channels, float low) {
  const Problem problem =
      parse_case(
          format("--alg=wino --dir=fwd --stag=nhwc --dtag=nhwc --wtag=oihw mb1ic{}oc16ih16kh3ph1", channels))
          .problem;
  const Executable executable(cpu(), lower(*with_tile(problem, tile).sequence));
  std::mt19937 generator(1);
  std::vector<std::vector<float>> tensors(argument::kCount);
  std::vector<void*> pointers(argument::kCount);
  for (const Argument& tensor : list_arguments(problem)) {
    for (int64_t i = 0; i < tensor.elements(); i++)
      tensors[tensor.index].push_back(std::uniform_real_distribution<float>(low, 1)(generator));
    pointers[tensor.index] = tensors[tensor.index].data();
  }
  const std::shared_ptr<void> workspace = cpu().backend().allocate(executable.workspace_bytes());
  pointers[argument::kWorkspace] = workspace.get();
  executable.run(pointers, {});
  const reference::Oracle oracle(problem, pointers);
  double largest = 0;
  for (int64_t i = 0; i < std::ssize(tensors[argument::kDst]); i++) {
    const double truth = oracle.value(argument::kDst, {0, i % 16, i / 256, i / 16 % 16});
    largest = std::max(largest, std::abs(tensors[argument::kDst][i] - truth));
  }
  return largest;
}

// The figures of docs/numerics.md.
TEST(Winograd, ErrsWithinItsDocumentedBounds) {
  constexpr double kRoundoff = 0x1p-24;
  for (const auto& [tile, growth] : {std::pair(2, 64), {4, 496}}) {
    const WinogradMatrices matrices = winograd_matrices(tile);
    const auto norm = [](const std::vector<double>& row) {
      return std::transform_reduce(row.begin(), row.end(), 0.0, std::plus(),
                                   [](double x) { return std::abs(x); });
    };
    double largest = 0;
    for (const std::vector<double>& row : matrices.result) {
      double total = 0;
      for (size_t i = 0; i < row.size(); i++)
        total += std::abs(row[i]) * norm(matrices.filter[i]) * norm(matrices.data[i]);
      largest = std::max(largest, total);
    }
    EXPECT_EQ(std::ceil(largest * largest), growth);
    for (const int channels : {1, 64, 1024}) {
      const double root = std::sqrt(channels);
      const double one_sign = largest_error(tile, channels, 0);
      const double either_sign = largest_error(tile, channels, -1);
      RecordProperty(format("tile{}_channels{}", tile, channels), format("{} {}", one_sign, either_sign));
      EXPECT_LT(one_sign, (16 + 2 * root) * kRoundoff * growth * channels);
      EXPECT_LT(either_sign, 64 * (channels + 8 * root) * kRoundoff);
    }
  }
}

}  // namespace
}  // namespace convjit
