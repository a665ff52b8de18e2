#include "tiling/tiling.h"
#include "search/explore.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "problem/batch.h"
#include "tiling/nest.h"
#include "tiling/schemes.h"

namespace convjit {
namespace {

using testing::HasSubstr;

TEST(Tiling, EveryProposalParsesBackAndResolves) {
  int count = 0;
  for (const char* target_name : {"sm_90a", "sm_80", "avx2"}) {
    for (const Case& one : parse_cases("--dt=bf16 --dir=fwd,bwd_d,bwd_w --stag=nhwc,nchw "
                                       "mb4ic3oc32_ih20kh3sh2ph1 g8mb4ic32oc32_ih9kh3ph1")) {
      const Target target = find_target(target_name);
      propose({one.problem, target, false, make_shape(one.problem, {}, target, false),
               [&](const std::shared_ptr<const Shape>& shape, const Tiling& tiling) {
                 count++;
                 EXPECT_TRUE(parse_tiling(to_string(tiling)) == tiling) << to_string(tiling);
                 const Result<Nest> nest = resolve(shape->gemm, tiling);
                 EXPECT_TRUE(nest) << to_string(tiling) << ": " << nest.rejection().reason;
               },
               [](std::span<const Grid> grids) {
                 visit_all(grids, [](const Grid& grid, std::span<const int> point) {
                   grid.propose(point);
                   return 0.0;
                 });
               }});
    }
  }
  EXPECT_GT(count, 1000);
}

TEST(Tiling, BadTextNamesItsItem) {
  for (const char* item : {"rows=oc0", "rows=oc-1", "rows=OC8", "rows=oc99999999999999999999", "stage=d",
                           "sum=some", "teams=x", "fuse=n+h", "tile=8", "fast", ""}) {
    try {
      parse_tiling(std::string("walk=n/") + item);
      ADD_FAILURE() << item << " was accepted";
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::Input);
      EXPECT_THAT(error.what(), HasSubstr(format("'{}'", item)));
    }
  }
}

TEST(Nest, CountsWhatIsLeftAndRejectsWhatIsMissing) {
  const Gemm gemm = formulate(parse_case("mb2ic16oc40_iw30kw3pw1").problem, {}, false)->main.value();
  const Result<Nest> nest =
      resolve(gemm, parse_tiling("blocks=oc/walk=n,w/loop=ic,kw3/unroll=w4/columns=oc16"));
  ASSERT_TRUE(nest) << nest.rejection().reason;
  EXPECT_EQ(nest->turns(0, nest->walk_level), 3 * 2 * 8);
  EXPECT_EQ(nest->steps_level, 4);
  EXPECT_EQ(nest->body_level, 5);
  const auto reason = [&](const char* text) { return resolve(gemm, parse_tiling(text)).rejection().reason; };
  EXPECT_THAT(reason("walk=n,oc/loop=ic,kw/unroll=w32"), HasSubstr("w needs a loop with no count"));
  EXPECT_THAT(reason("walk=n,w,oc,ic/loop=kw"), HasSubstr("ic is summed over"));
  EXPECT_THAT(reason("walk=n,w,oc,h/loop=ic,kw"), HasSubstr("no dimension 'h'"));
}

}  // namespace
}  // namespace convjit
