#include "cli/csv.h"

#include "support/text.h"

namespace convjit {

std::string csv_cell(std::string_view text) {
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos) return std::string(text);
  return format("\"{}\"", join(split(text, '"'), "\"\""));
}

std::string csv_name(std::string_view name) {
  const size_t sign = name.find_first_of("=+-@\t\r");
  const bool formula = sign != std::string::npos && sign == name.find_first_not_of(' ');
  const bool number = name.find_first_not_of("0123456789eE+-.,:/%() ") == std::string::npos &&
                      name.find_first_of("0123456789") < name.find_first_of("eE");
  return csv_cell(format("{}{}", formula || number ? "'" : "", name));
}

std::string csv_options(std::string_view options) { return csv_cell(format(" {}", options)); }

std::vector<std::string> split_csv(std::string_view line) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (size_t i = 0; i < line.size(); i++) {
    if (quoted && line.substr(i, 2) == "\"\"") {
      cells.back() += line[i++];
    } else if (line[i] == '"') {
      quoted = !quoted;
    } else if (line[i] == ',' && !quoted) {
      cells.emplace_back();
    } else {
      cells.back() += line[i];
    }
  }
  return cells;
}

CsvFile::CsvFile(const std::string& path, std::string_view header) {
  if (!path.empty()) file_.emplace(path).write(format("{}\n", header));
}

void CsvFile::add(const std::string& row) {
  if (!file_) return;
  file_->write(row + "\n");
  if (!replaces()) file_->publish();
}

void CsvFile::finish() {
  if (!replaces()) return;
  file_->flush_to_disk();
  file_->publish();
}

}  // namespace convjit
