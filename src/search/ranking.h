// Runs the schemes, the checks and the model.
#pragma once

#include <map>
#include <vector>

#include "schemes/schemes.h"
#include "search/options.h"

namespace convjit {

enum class Origin : uint8_t { Forced, UserTable, BuiltinTable, Model, Exported };

// A tiling that might be used. Once it is planned it is a Choice, and once that is compiled it is Built.
struct Candidate {
  Tiling tiling;
  double predicted_us = 0;
  Origin origin = Origin::Model;
};

struct Ranking {
  std::vector<Candidate> best;  // fastest first, and last a tiling that can always be planned
  int proposed = 0;
  std::map<std::string_view, int> rejections;  // how many tilings were turned down, by topic
};

enum class Effort : uint8_t {
  Quick,     // what creation can afford: the promising part of each scheme
  Thorough,  // every proposal
};

// `packed_as` is the tag that the search itself has given the weights, if any.
Ranking rank(const Problem& problem, const Target& target, const SearchOptions& options, Effort effort,
             std::string_view packed_as = {});

// The model's time for one tiling, or 0 if it has no opinion.
double predict_us(const Problem& problem, const Target& target, const SearchOptions& options,
                  const Tiling& tiling);

}  // namespace convjit
