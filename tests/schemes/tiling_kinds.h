// Checks one tiling of each kind that the schemes propose.
#pragma once

#include <gtest/gtest.h>

#include <set>

#include "check/check.h"
#include "compile/build.h"
#include "compile/kernel_cache.h"
#include "lower/lower.h"
#include "text/batch.h"

namespace convjit {

inline void expect_choice_right(const KernelCache& cache, const Choice& choice) {
  const Executable executable(cache, lower(*choice.sequence));
  const CheckResult result =
      check_convolution(cache.backend(), choice.problem, executable.workspace_bytes(),
                        [&](std::span<void* const> arguments) { executable.run(arguments, {}); });
  EXPECT_EQ(result.failure, "") << replay_line(choice.problem, choice.candidate.tiling);
}

// What sets a tiling apart from others, leaving out its counts and the order of its outer loops.
inline std::string kind_of(const std::string& tiling) {
  std::string kind = tiling.substr(std::min(tiling.size(), tiling.find("columns")));
  for (const char* feature : {"fuse", "repack", "a1", "b1", "depth", "pieces", "flat"})
    kind += tiling.find(feature) != tiling.npos ? feature : "";
  return kind;
}

// `cases` are a batch file's text.
inline void expect_every_kind_right(const KernelCache& cache, const Target& target,
                                    const std::string& cases) {
  for (const Case& tested : parse_cases(cases)) {
    std::set<std::string> kinds;
    for (const Candidate& candidate : rank_candidates(tested.problem, target, {})) {
      if (!kinds.insert(kind_of(to_string(candidate.tiling))).second) continue;
      const Result<Choice> choice = plan_candidate(tested.problem, target, {}, candidate.tiling);
      ASSERT_TRUE(choice) << to_string(candidate.tiling) << ": " << choice.rejection().reason;
      expect_choice_right(cache, *choice);
    }
    EXPECT_GE(kinds.size(), 2);
  }
}

}  // namespace convjit
