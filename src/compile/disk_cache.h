// Compiled kernels and programs on disk, shared by the threads and processes of one user. Any trouble is a
// miss.
//
// An entry is the file ROOT/kernels-UID/K/KEY, where K is the key's first digit: a line with a checksum,
// then the bytes. Entries appear by rename, so nobody needs a lock. Each of the 16 folders keeps to a
// sixteenth of the limit by dropping what was used longest ago, which keeps a store cheap.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace convjit {

class DiskCache {
 public:
  static constexpr int64_t kDefaultLimit = int64_t{512} << 20;

  // An empty `root` keeps nothing.
  explicit DiskCache(std::string root, int64_t limit_bytes = kDefaultLimit);
  // In the folder that override_root(), CONVJIT_CACHE_DIR, XDG_CACHE_HOME or HOME gives, in that order.
  static DiskCache configured();
  static void override_root(const std::string& root);

  // `key` is a digest().
  std::optional<std::string> find(const std::string& key) const;
  void store(const std::string& key, std::string_view bytes) const;

 private:
  std::string folder_;
  int64_t shard_limit_;
};

}  // namespace convjit
