// Comma-separated values that a spreadsheet reads as they were meant.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"

namespace convjit {

// In quotes, if it holds what any spreadsheet takes for a separator.
std::string csv_cell(std::string_view text);
// A user's text: also with an apostrophe where a spreadsheet would see a formula, or a number, date or time
// such as 1.10 or 3-1.
std::string csv_name(std::string_view name);
// Command-line options: a space keeps the dashes from looking like a formula, and parsers skip it.
std::string csv_options(std::string_view options);

// The cells of one line, without their quotes.
std::vector<std::string> split_csv(std::string_view line);

// Each row is written at once. If there is an earlier file of that name, the rows gather under a temporary
// one until finish().
class CsvFile {
 public:
  CsvFile(const std::string& path, std::string_view header);  // an empty path writes nothing

  bool replaces() const { return file_ && file_->replaces(); }
  void add(const std::string& row);
  void finish();

 private:
  std::optional<OutputFile> file_;
};

}  // namespace convjit
