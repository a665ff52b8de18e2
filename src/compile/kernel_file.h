// The file that `convjit export` writes. After a first line with the version and a checksum of the rest, it
// is a list of parts, each with its name and length on a line before it:
//
//   convjit-kernels 1 0f3a...
//   target 4
//   avx2
//   problems 61
//   ...
//
// Every release reads this much. Only the build that wrote `code` can read that part, and any other makes the
// kernels again from the parts that are text.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace convjit {

struct KernelFile {
  static constexpr size_t kMaxBytes = size_t{1} << 30;

  // A file that is damaged, or of another kind or version, is an input error that names `origin`.
  static KernelFile parse(std::string_view bytes, std::string_view origin);
  std::string bytes() const;
  bool operator==(const KernelFile&) const = default;

  std::string target;
  std::string build;     // build_id()
  std::string options;   // of the command, one to a line
  std::string problems;  // a batch file
  std::string table;     // a tuning table, with the tiling of each program
  std::string code;      // an ExportedCode
};

}  // namespace convjit
