// Batch files: an error names its line. Problems survive printing, and being saved on Windows.
#include "fuzz/fuzzers.h"
#include "problem/arguments.h"
#include "text/batch.h"

namespace convjit {

void fuzz_batch(std::string_view text) {
  if (has_long_lists(text)) return;
  const auto cases = attempt([&] { return parse_cases(text); }, "line ");
  if (!cases) return;
  for (const Case& one : std::span(*cases).first(std::min<size_t>(cases->size(), 4))) {
    ensure(count_flops(one.problem) >= 0 && count_bytes(one.problem) >= 0, "counts do not overflow");
    const Case again = parse_case(to_string(one.problem, one.values));
    ensure(again.problem == one.problem && again.values == one.values, "a problem survives printing");
  }
  if (has_byte_order_mark(text)) return;
  const std::string saved = "\xEF\xBB\xBF" + join(split(text, '\n'), "\r\n") + "\r\n";
  ensure(parse_cases(saved) == *cases, "a byte-order mark and CRLF change nothing");
}

}  // namespace convjit
