#include "support/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>

#include "support/error.h"

namespace convjit {
namespace {

[[noreturn]] void fail_file(std::string_view action, const std::string& path) {
  fail_input("cannot {} '{}': {}", action, path, std::strerror(errno));
}

// Renaming over a symbolic link would cut it, even one whose file does not exist yet.
std::string follow_links(const std::string& name) {
  constexpr int kMostLinks = 40;  // as in Linux
  std::error_code error;
  std::filesystem::path path = std::filesystem::absolute(name, error);
  for (int links = 0; links < kMostLinks && std::filesystem::is_symlink(path, error); ++links)
    path = path.parent_path() / std::filesystem::read_symlink(path, error);
  const std::filesystem::path real = std::filesystem::weakly_canonical(path, error);
  return error ? name : real.string();
}

// The lock is on a second file, since the first is replaced and may not exist. Whoever holds it removes it,
// so one that has lost its name by the time it is granted counts for nothing.
class FileLock {
 public:
  explicit FileLock(const std::string& path) : path_(follow_links(path) + ".convjit-lock") {
    for (;; ::close(descriptor_)) {
      descriptor_ = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
      // Another user's lock file can only be read, which suffices except on NFS.
      if (descriptor_ < 0 && errno == EACCES)
        descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
      if (descriptor_ < 0) fail_file("write", path);
      // On a file system that has no locks, a lone writer must still be able to save.
      while (::flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
      }
      struct stat held {
      }, named{};
      if (::fstat(descriptor_, &held) == 0 && ::stat(path_.c_str(), &named) == 0 &&
          held.st_ino == named.st_ino)
        return;
    }
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() {
    ::unlink(path_.c_str());
    ::close(descriptor_);
  }

 private:
  std::string path_;
  int descriptor_ = -1;
};

}  // namespace

InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) fail_file("read", path_);
}

InputFile::~InputFile() { ::close(descriptor_); }

std::string InputFile::read(size_t bytes) {
  std::string data(std::min(bytes, remaining().value_or(0)), '\0');
  size_t filled = 0;
  while (filled < bytes) {
    if (filled == data.size()) data.resize(std::min(bytes, filled + (1 << 16)));
    const ssize_t count = ::read(descriptor_, data.data() + filled, data.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_file("read", path_);
    filled += std::max<ssize_t>(count, 0);
  }
  data.resize(filled);
  return data;
}

std::optional<size_t> InputFile::remaining() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return std::max<off_t>(0, status.st_size - ::lseek(descriptor_, 0, SEEK_CUR));
}

std::string read_file(const std::string& path, size_t limit) {
  InputFile file(path);
  const bool too_long = file.remaining().value_or(0) > limit;
  std::string data = too_long ? "" : file.read(limit + 1);
  if (too_long || data.size() > limit) fail_input("'{}' is longer than the limit of {} bytes", path, limit);
  return data;
}

OutputFile::OutputFile(const std::string& path, unsigned permissions) : path_(path) {
  struct stat existing {};
  const bool exists = ::stat(path.c_str(), &existing) == 0;
  if (path.empty() || (exists && !S_ISREG(existing.st_mode))) {
    descriptor_ = ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    path_ = follow_links(path);
    replaces_ = exists;
    // Random, since processes on several machines may share a folder and a process number.
    std::random_device random;
    temporary_ = format("{}.{:08x}{:08x}.tmp", path_, random(), random());
    descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                         exists ? existing.st_mode & permissions : permissions);
  }
  if (descriptor_ < 0) fail_file("write", path);
}

OutputFile::~OutputFile() {
  ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_file("write", path_);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void OutputFile::flush_to_disk() {
  if (!temporary_.empty() && ::fsync(descriptor_) != 0) fail_file("write", path_);
}

void OutputFile::publish() {
  if (!temporary_.empty() && std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_file("write", path_);
  temporary_.clear();
}

void write_file(const std::string& path, std::initializer_list<std::string_view> parts) {
  OutputFile file(path);
  for (std::string_view part : parts) file.write(part);
  file.flush_to_disk();
  file.publish();
}

void update_file(const std::string& path, size_t limit,
                 const std::function<std::string(const std::string&)>& change) {
  if (file_identity(path).empty()) return write_file(path, {change("")});
  const FileLock lock(path);
  write_file(path, {change(::access(path.c_str(), F_OK) == 0 ? read_file(path, limit) : "")});
}

std::string file_identity(const std::string& path) {
  struct stat status {};
  if (path.empty()) return "";
  if (::stat(path.c_str(), &status) != 0) return follow_links(path);
  return S_ISREG(status.st_mode) ? format("{}:{}", status.st_dev, status.st_ino) : "";
}

}  // namespace convjit
