#include "compile/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <tuple>
#include <vector>

#include "support/error.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/log.h"
#include "support/words.h"

namespace convjit {
namespace {

constexpr int kShards = 16;

struct RootOverride {
  std::mutex mutex;
  std::optional<std::string> root;
};

RootOverride& root_override() {
  static RootOverride* const instance = new RootOverride;
  return *instance;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string configured_root() {
  const std::lock_guard lock(root_override().mutex);
  if (const std::optional<std::string>& root = root_override().root) return *root;
  if (const char* root = std::getenv("CONVJIT_CACHE_DIR")) return root;
  if (const std::string caches = environment("XDG_CACHE_HOME"); !caches.empty()) return caches + "/convjit";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/convjit";
}

// Entries are code that this process will run, so nobody else may have been able to write them.
bool is_private(const std::string& folder) {
  struct stat status {};
  return ::lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == ::geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::string header(const std::string& key, std::string_view bytes) { return digest({key, bytes}) + "\n"; }

std::optional<std::string> parse_entry(const std::string& key, std::string_view entry) {
  const std::string_view bytes = entry.substr(std::min(entry.size(), kDigestLength + 1));
  return entry.starts_with(header(key, bytes)) ? std::optional(std::string(bytes)) : std::nullopt;
}

// Temporary files that killed processes left behind age out like entries.
void shrink(const std::string& shard, int64_t limit) {
  std::vector<std::tuple<int64_t, int64_t, int64_t, std::string>> files;
  int64_t total = 0;
  for (const auto& file : std::filesystem::directory_iterator(shard)) {
    struct stat status {};
    if (::lstat(file.path().c_str(), &status) != 0) continue;
    files.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_size, file.path());
    total += status.st_size;
  }
  if (total <= limit) return;
  std::sort(files.begin(), files.end());
  for (const auto& [seconds, nanoseconds, size, path] : files) {
    if (total <= limit) break;
    ::unlink(path.c_str());
    total -= size;
  }
}

}  // namespace

DiskCache::DiskCache(std::string root, int64_t limit_bytes)
    : folder_(std::move(root)), shard_limit_(limit_bytes / kShards) {
  if (!folder_.empty()) folder_ += format("/kernels-{}", ::geteuid());
}

DiskCache DiskCache::configured() {
  const std::string limit = environment("CONVJIT_CACHE_BYTES");
  const std::optional<int64_t> bytes = to_integer(limit);
  if (!bytes && !limit.empty()) log_note("ignored CONVJIT_CACHE_BYTES={}: not a number", quote(limit));
  return DiskCache(configured_root(), std::max<int64_t>(0, bytes.value_or(kDefaultLimit)));
}

void DiskCache::override_root(const std::string& root) {
  const std::lock_guard lock(root_override().mutex);
  root_override().root = root;
}

std::optional<std::string> DiskCache::find(const std::string& key) const {
  const std::string path = format("{}/{}/{}", folder_, key[0], key);
  struct stat status {};
  if (!is_private(folder_) || ::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  try {
    std::optional<std::string> bytes = parse_entry(key, read_file(path, shard_limit_));
    if (bytes) ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    if (!bytes) log_note("cache entry '{}' is damaged", path);
    return bytes;
  } catch (const Error& error) {
    log_note("cache: {}", error.what());
    return std::nullopt;
  }
}

void DiskCache::store(const std::string& key, std::string_view bytes) const {
  const std::string line = header(key, bytes);
  const int64_t room = shard_limit_ - std::ssize(line) - std::ssize(bytes);
  if (folder_.empty() || room < 0) return;
  try {
    std::filesystem::create_directories(std::filesystem::path(folder_).parent_path());
    ::mkdir(folder_.c_str(), 0700);
    if (!is_private(folder_)) fail_input("'{}' is not a folder that only this user can write", folder_);
    const std::string shard = format("{}/{}", folder_, key[0]);
    const std::string path = format("{}/{}", shard, key);
    ::mkdir(shard.c_str(), 0700);
    ::unlink(path.c_str());  // whatever is there was no use, and may not even be a plain file
    shrink(shard, room);
    OutputFile file(path, 0600);
    file.write(line);
    file.write(bytes);
    file.publish();
  } catch (const std::exception& error) {
    log_note("cache: {}", error.what());
  }
}

}  // namespace convjit
