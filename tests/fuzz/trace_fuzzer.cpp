// Profiler traces: an error names its line. Problems survive printing, and a repeated event only counts
// again.
#include "fuzz/fuzzers.h"
#include "text/batch.h"

namespace convjit {

void fuzz_trace(std::string_view events) {
  const Warn ignore = [](const std::string&, int64_t) {};
  const auto read = [&](std::string_view list) {
    return attempt([&] { return parse_cases(format(R"({{"traceEvents": [{}]}})", list), ignore); }, "line ");
  };
  auto cases = read(events);
  if (!cases) return;
  for (Case& one : *cases) {
    ensure(parse_case(to_string(one.problem)).problem == one.problem, "a problem survives printing");
    one.repeats *= 2;
  }
  ensure(read(format("{0},\n{0}", events)) == cases, "a second run doubles the counts");
}

}  // namespace convjit
