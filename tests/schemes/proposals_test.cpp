#include <gtest/gtest.h>

#include "schemes/schemes.h"
#include "search/explore.h"
#include "text/batch.h"
#include "tiling/nest.h"

namespace convjit {
namespace {

TEST(Proposals, ParseBackAndResolve) {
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

}  // namespace
}  // namespace convjit
