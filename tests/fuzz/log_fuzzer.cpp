// Logs: an error names its line. Problems survive printing, and a second run after other output only
// doubles their counts.
#include "fuzz/fuzzers.h"
#include "text/batch.h"

namespace convjit {

void fuzz_log(std::string_view text) {
  if (has_long_lists(text)) return;
  const Warn ignore = [](const std::string&, int64_t) {};
  const std::string log = format("onednn_verbose,v1,info\n{}\n", text);
  auto cases = attempt([&] { return parse_cases(log, ignore); }, "line ");
  if (!cases) return;
  for (Case& one : *cases) {
    ensure(one.repeats >= 1, "a case ran at least once");
    ensure(parse_case(to_string(one.problem)).problem == one.problem, "a problem survives printing");
    one.repeats *= 2;
  }
  ensure(parse_cases(log + "epoch 2 --dt=f16\r 50%|#####     | " + log, ignore) == *cases,
         "a second run doubles the counts");
}

}  // namespace convjit
