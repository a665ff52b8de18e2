// Compiled programs, kept for other sizes. A problem takes one only if planning would have made the same
// code again, so no choice depends on what ran before.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "compile/build.h"
#include "gemm/signature.h"
#include "support/recent.h"

namespace convjit {

class ProgramCache {
 public:
  // All that the choice of a plan depends on, but for the sizes' exact values.
  struct Key {
    // `entries` are the tilings that tables offer for the problem.
    Key(const Problem& problem, const SearchOptions& options, const std::string& entries);

    const Problem& problem;
    bool exact_sizes;
    Problem layer;  // without sizes, strides and the numbers of its formulas
    Signature plain;
    std::string text;
  };

  // `capacity` counts size buckets.
  explicit ProgramCache(size_t capacity) : buckets_(capacity) {}

  std::optional<Built> find(const Key& key, const Backend& backend);
  void store(const Key& key, const Built& built, CompiledProgram compiled, Requirements requirements);

 private:
  struct Entry;
  using Entries = std::vector<std::shared_ptr<const Entry>>;

  std::mutex mutex_;
  Recent<Entries> buckets_;
};

}  // namespace convjit
