#include "tune/candidate_order.h"

#include <gtest/gtest.h>

#include <set>

namespace convjit {
namespace {

TEST(CandidateOrder, TakesTheBestThenStrangersAndNeighbours) {
  std::vector<Candidate> ranked;
  for (int i = 0; i < 20; ++i) {
    const std::string text = format("fuse=p:n+h+w/walk=p/loop=ic/stage=a,b/rows=p64/columns=oc{}", 8 + 8 * i);
    ranked.push_back({parse_tiling(text), 10.0 + i / 10.0});
  }
  ranked.push_back({parse_tiling("walk=n,h,w/loop=ic/stage=a2,b/rows=oc64/columns=h16,w8"), 15});
  ranked.push_back({parse_tiling("walk=n,h,w/loop=ic/stage=a2,b/rows=oc64/columns=h32,w8"), 90});
  CandidateOrder order(ranked);
  for (int rank = 0; rank < CandidateOrder::kTrustedRanks; ++rank) EXPECT_EQ(order.next({})->rank, rank);
  EXPECT_EQ(order.next(ranked[0].tiling)->rank, 20);
  EXPECT_EQ(order.next(ranked[20].tiling)->rank, 21);
  std::set<int> rest;
  while (const auto pick = order.next(ranked[0].tiling)) EXPECT_TRUE(rest.insert(pick->rank).second);
  EXPECT_EQ(rest.size(), 15);
}

}  // namespace
}  // namespace convjit
