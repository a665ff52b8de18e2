// Whole files. A failure is an input error that names the path and the system's reason.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace convjit {

// Reads from the start, so pipes work too.
class InputFile {
 public:
  explicit InputFile(std::string path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  // Fewer only at the end. Memory grows with what is really there, however large `bytes` is.
  std::string read(size_t bytes);
  std::optional<size_t> remaining() const;  // unknown for a pipe

 private:
  std::string path_;
  int descriptor_;
};

// A file of more than `limit` bytes is refused.
std::string read_file(const std::string& path, size_t limit);

// Writes under a temporary name, so that `path` keeps its earlier contents until publish().
class OutputFile {
 public:
  explicit OutputFile(const std::string& path, unsigned permissions = 0666);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);  // unbuffered
  void flush_to_disk();
  // Whether publishing takes the place of an earlier file.
  bool replaces() const { return replaces_; }
  // Gives the file its name. Later writes still extend it.
  void publish();

 private:
  std::string path_;
  std::string temporary_;  // empty once published, and for devices and pipes
  int descriptor_ = -1;
  bool replaces_ = false;
};

void write_file(const std::string& path, std::initializer_list<std::string_view> parts);

// Replaces the file's contents, which are empty if it is new, by what `change` makes of them. Threads and
// processes that update one file take turns, so none loses what another wrote.
void update_file(const std::string& path, size_t limit,
                 const std::function<std::string(const std::string&)>& change);

// Equal for all the names of one file, even of one that does not exist yet. Empty for devices and pipes,
// which have no contents to lose.
std::string file_identity(const std::string& path);

}  // namespace convjit
