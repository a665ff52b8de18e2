// Tilings: one survives printing.
#include "fuzz/fuzzers.h"
#include "tiling/tiling.h"

namespace convjit {

void fuzz_tiling(std::string_view text) {
  const auto tiling = attempt([&] { return parse_tiling(text); }, "tiling");
  // Printing may add a few characters, and so pass the limit on length.
  if (!tiling || text.size() > 1000) return;
  ensure(parse_tiling(to_string(*tiling)) == *tiling, "a tiling survives printing");
}

}  // namespace convjit
