// Compiled programs, kept in memory and on disk for other sizes and other processes. A problem takes one only
// if planning would have made the same code again, so no choice depends on what ran before.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "compile/stored_program.h"
#include "support/recent.h"

namespace convjit {

class ProgramCache {
 public:
  // `capacity` counts size buckets.
  ProgramCache(const KernelCache& kernels, size_t capacity) : kernels_(kernels), buckets_(capacity) {}

  // `bucket` is a digest of the key and of all else that planning reads.
  std::optional<FittedProgram> find(const std::string& bucket, const ProgramKey& key);
  void store(const std::string& bucket, std::shared_ptr<const StoredProgram> program);

 private:
  using Programs = std::vector<std::shared_ptr<const StoredProgram>>;

  std::vector<StoredProgram> read(const std::string& bucket) const;
  void remember(const std::string& bucket, std::shared_ptr<const StoredProgram> program);

  const KernelCache& kernels_;
  std::mutex mutex_;
  Recent<Programs> buckets_;
};

}  // namespace convjit
