// Ranges of sizes: whatever is accepted starts at its least sizes, and ends within its most.
#include <algorithm>

#include "fuzz/fuzzers.h"
#include "problem/sizing.h"
#include "text/range.h"

namespace convjit {

void fuzz_range(std::string_view text) {
  const std::optional<SizeRange> range = attempt([&] { return parse_range(text, {.axes = {{}, {}}}); });
  const std::optional<RangeSizes> all = range ? attempt([&] { return RangeSizes(*range, 4); }) : std::nullopt;
  if (!all) return;
  std::vector<int64_t> first, last;
  all->get(0, first);
  all->get(all->count() - 1, last);
  ensure(first == range->least && std::ranges::equal(last, range->most, std::less_equal()),
         "sizes lie in their range");
}

}  // namespace convjit
