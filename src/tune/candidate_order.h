// The order in which the tuner tries candidates.
//
// The model's first few come first. Then turns alternate between a neighbour, the candidate that
// differs least from the fastest so far, and a stranger, the plausible one that differs most from all that
// were tried. Neighbours polish a good tiling; strangers find the kinds that the model underrates.
#pragma once

#include <optional>
#include <vector>

#include "search/search.h"

namespace convjit {

class CandidateOrder {
 public:
  static constexpr int kTrustedRanks = 5;

  // `ranked` is the model's list, fastest first.
  explicit CandidateOrder(const std::vector<Candidate>& ranked);

  struct Pick {
    Candidate candidate;
    int rank = -1;  // if the model listed it
  };

  // Nothing when all have been taken.
  std::optional<Pick> next(const std::optional<Tiling>& fastest);
  // Takes this one out of turn.
  Pick take(const Tiling& tiling);

 private:
  struct Entry {
    Candidate candidate;
    int isolation;  // the distance to the nearest one taken; 0 once it is taken itself
  };

  std::vector<Entry> entries_;
  int turn_ = 0;
};

}  // namespace convjit
