// The lines of a text file as people save them: with LF, CRLF or CR, a byte-order mark, no final newline,
// or in UTF-16, which PowerShell writes. Lines come out as UTF-8, one at a time, so a log of any length
// takes little memory.
#pragma once

#include <iconv.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace convjit {

constexpr size_t kMaxLineBytes = size_t{16} << 20;

class LineReader {
 public:
  // Throws an input error if the file cannot be read.
  static LineReader open(const std::string& path);
  // `text` must outlive the reader.
  static LineReader over(std::string_view text);

  // The next line without its ending, valid until the next call; nothing after the last.
  std::optional<std::string_view> next();
  // The number of the line being read, from 1.
  int64_t number() const { return number_; }

  // Before any line is read, the first kilobytes of the file, which tell its kind.
  std::string_view start();
  // For a format that has no use for lines: the next byte, or EOF.
  int next_byte();

 private:
  LineReader(std::FILE* file, size_t chunk_bytes) : file_(file, std::fclose), chunk_bytes_(chunk_bytes) {}
  bool refill();
  std::string decode(std::string bytes);

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  size_t chunk_bytes_;
  std::unique_ptr<void, int (*)(iconv_t)> utf16_{nullptr, ::iconv_close};
  std::string undecoded_;  // the bytes of a character that the last read cut in two
  std::string buffer_;
  size_t next_ = 0;
  bool at_start_ = true;
  bool after_return_ = false;
  std::string line_;
  int64_t number_ = 0;
};

}  // namespace convjit
