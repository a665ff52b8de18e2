// The memory cache, and what building does when a compiler fails or spills.
#include <gmock/gmock.h>

#include "compile/tampered_backend.h"
#include "lower/lower.h"
#include "search/table.h"
#include "support/parallel.h"

namespace convjit {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

using Build = OnTamperedBackend;

TEST_F(Build, ThreadsShareOneCompilation) {
  size_t kernels[8];
  for_each_parallel(
      8, [&](size_t i) { kernels[i] = build(cache, layer.problem, options).executable.kernels(); });
  EXPECT_EQ(backend->compilations, kernels[0]);
}

TEST_F(Build, MemoryCacheDropsWhatWasUsedLongestAgo) {
  const KernelCache small(backend, 2);
  const auto load = [&](int channels) {
    const Problem problem = parse_case(format("ic{}oc1iw1kw1", channels)).problem;
    small.load(lower(*choose(problem, backend->target(), options.search).sequence).kernels.at(0));
  };
  for (const int channels : {1, 2, 1, 3, 1}) load(channels);
  EXPECT_EQ(backend->compilations, 3);
  load(2);
  EXPECT_EQ(backend->compilations, 4);
}

TEST_F(Build, MovesOnWhenTheCompilerFails) {
  backend->after_compile = [](int number, Binary&) {
    if (number == 0) fail_device("planted");
  };
  const Built built = build(cache, layer.problem, options);
  EXPECT_NE(built.choice.candidate.tiling, favourite);
  EXPECT_THAT(built.program.stored->passed_over.at(0), HasSubstr("planted"));
  // The failure is not cached.
  EXPECT_EQ(build(cache, layer.problem, options).choice.candidate.tiling, favourite);
}

TEST_F(Build, ReportsTheFirstFailureWhenNothingCompiles) {
  backend->after_compile = [](int number, Binary&) { fail_device("planted {}", number); };
  EXPECT_THAT([&] { build(cache, layer.problem, options); }, ThrowsMessage<Error>(HasSubstr("planted 0")));
}

TEST_F(Build, MovesOnFromSpillsUnlessTheTilingIsForced) {
  backend->after_compile = [](int number, Binary& binary) { binary.spilled_bytes = number == 0 ? 64 : 0; };
  EXPECT_EQ(build(cache, layer.problem, options).executable.spilled_bytes(), 0);
  options.search.tiling = to_string(favourite);
  EXPECT_EQ(build(cache, layer.problem, options).executable.spilled_bytes(), 64);
}

TEST_F(Build, KeepsTheFavouriteWhenAllSpill) {
  backend->after_compile = [](int, Binary& binary) { binary.spilled_bytes = 64; };
  EXPECT_EQ(build(cache, layer.problem, options).choice.candidate.tiling, favourite);
}

TEST(BuiltinTable, ServesEveryChipWithAsManyMultiprocessors) {
  const Case layer =
      parse_case("--dir=FWD_D --dt=bf16 --stag=nhwc --wtag=ohwi --dtag=nhwc mb128ic256oc256_ih14kh3ph1");
  Target target = find_target("sm_90a");
  EXPECT_EQ(select_plan(layer.problem, target, "NVIDIA H200", {}).candidate.origin, Origin::BuiltinTable);
  target.units = 114;
  EXPECT_EQ(select_plan(layer.problem, target, "NVIDIA H100 PCIe", {}).candidate.origin, Origin::Model);
}

TEST(UsersTable, OfSm80StillServesAChipThatHasANewerTarget) {
  const Case layer =
      parse_case("--dir=FWD_D --dt=bf16 --stag=nhwc --wtag=ohwi --dtag=nhwc mb8ic64oc64_ih14kh3ph1");
  const Tiling tuned = rank_candidates(layer.problem, find_target("sm_80"), {}).at(3).tiling;
  const auto table = std::make_shared<Table>();
  table->add("mine", "sm_80", layer.problem, 1, to_string(tuned));
  for (const char* name : {"sm_89", "sm_120"}) {
    const auto select = [&](const char* chip) {
      return select_plan(layer.problem, find_target(name), chip, {.table = table}).candidate;
    };
    EXPECT_EQ(select("mine").tiling, tuned) << name;
    EXPECT_EQ(select("mine").origin, Origin::UserTable) << name;
    EXPECT_EQ(select("another").origin, Origin::Model) << name;
  }
}

TEST(BuiltinTable, ServesALayerWithABiasToo) {
  const auto select = [](const char* direction) {
    const Case layer = parse_case(format(
        "--dir={} --dt=bf16 --stag=nhwc --wtag=ohwi --dtag=nhwc mb128ic256oc256_ih14kh3ph1", direction));
    const Choice choice = select_plan(layer.problem, find_target("sm_90a"), "", {});
    EXPECT_EQ(choice.candidate.origin, Origin::BuiltinTable) << direction;
    return to_string(choice.candidate.tiling);
  };
  EXPECT_EQ(select("FWD_B"), select("FWD_D"));
  EXPECT_EQ(select("BWD_WB"), "bias/" + select("BWD_W"));
}

TEST_F(Build, InternalErrorsCarryTheReproducer) {
  backend->after_compile = [](int, Binary&) { ensure(false, "planted"); };
  EXPECT_THAT(
      [&] { build(cache, layer.problem, options); },
      ThrowsMessage<Error>(HasSubstr(to_string(layer.problem) + " --tiling=" + to_string(favourite))));
}

}  // namespace
}  // namespace convjit
