// Tuning tables: an error names the file. A table survives saving, and joining it to itself adds nothing.
#include "fuzz/fuzzers.h"
#include "search/table.h"

namespace convjit {

void fuzz_table(std::string_view text) {
  if (has_long_lists(text)) return;
  const auto table = attempt([&] { return Table::parse(text, "mine.txt"); }, "mine.txt:");
  if (!table) return;
  const std::string saved = table->text();
  ensure(Table::parse(saved, "saved").text() == saved, "a table survives saving");
  if (has_byte_order_mark(text)) return;
  Table merged = *table;
  merged.merge(Table::parse(format("{0}\r\n\xEF\xBB\xBF{0}", text), "joined"));
  const auto filled_lines = [](const std::string& lines) {
    std::vector<std::string_view> filled = split(lines, '\n');
    std::erase(filled, "");
    return join(filled, "\n");
  };
  ensure(filled_lines(merged.text()) == filled_lines(saved), "joining a table to itself adds nothing");
}

}  // namespace convjit
