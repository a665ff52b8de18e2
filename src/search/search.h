// Chooses how to compute a problem. The choice is a pure function of its arguments.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "problem/problem.h"
#include "search/ranking.h"
#include "support/error.h"
#include "target/target.h"

namespace convjit {

struct Sequence;  // plan/plan.h: the plans of all kernels, in order

struct Choice {
  Problem problem;  // with `any` layouts decided
  Candidate candidate;
  int64_t workspace_bytes = 0;
  bool structural_zeros = false;
  bool expects_spills = false;  // the totals of a long sum may leave the registers, which costs little
  std::shared_ptr<const Sequence> sequence;
};

// What choose() takes unless it is forced, and then the other tilings that the schemes propose and the checks
// accept, fastest first by the model. Planning may still reject one of those.
std::vector<Candidate> rank_candidates(const Problem& problem, const Target& target,
                                       const SearchOptions& options);

// Plans one tiling.
Result<Choice> plan_candidate(const Problem& problem, const Target& target, const SearchOptions& options,
                              const Tiling& tiling);

// Plans a table's entry. That holds for some sizes only, so it may not pick a layout of its own.
Result<Choice> plan_entry(const Problem& problem, const Target& target, const SearchOptions& options,
                          const Tiling& tiling);

// The forced tiling (an input error if it is rejected), or else the best candidate that can be planned.
Choice choose(const Problem& problem, const Target& target, const SearchOptions& options);

// Plans the copy of a tensor of these sizes into another layout and type. It reads argument::kSrc and
// writes argument::kDst, block padding included.
std::shared_ptr<const Sequence> choose_reorder(const std::vector<int64_t>& sizes, const TensorFormat& from,
                                               const TensorFormat& to, int alignment, const Target& target);

// For people: the candidates, the rejections, the chosen plan and its resources. `taken` is the tiling in
// use, which a table or a compiler's spills may have put in place of what choose() gives.
std::string explain(const Problem& problem, const Target& target, const SearchOptions& options,
                    const std::optional<Tiling>& taken = {});

}  // namespace convjit
