// The order in which the tuner tries candidates.
//
// The model's first few come first. Then turns alternate between a neighbour, the candidate whose text
// differs least from the fastest so far, and a stranger, the plausible one that differs most from all that
// were tried. Neighbours polish a good tiling; strangers find the kinds that the model underrates.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "search/search.h"

namespace convjit {

class Picker {
 public:
  static constexpr int kTrustedRanks = 5;

  // `ranked` is the model's list, fastest first.
  explicit Picker(const std::vector<Candidate>& ranked);

  struct Pick {
    Candidate candidate;
    int rank = -1;  // if the model listed it
  };

  // Nothing when all have been taken. `fastest` is a tiling, or empty.
  std::optional<Pick> next(const std::string& fastest);
  // Takes this one out of turn.
  Pick take(const std::string& tiling);

 private:
  using Terms = std::vector<std::string>;
  struct Entry {
    Candidate candidate;
    Terms terms;
    int isolation;  // the distance to the nearest one taken; 0 once it is taken itself
  };

  std::vector<Entry> entries_;
  int turn_ = 0;
};

}  // namespace convjit
