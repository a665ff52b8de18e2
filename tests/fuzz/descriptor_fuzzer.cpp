// Descriptors: a geometry survives printing.
#include "fuzz/fuzzers.h"
#include "text/descriptor.h"

namespace convjit {

void fuzz_descriptor(std::string_view text) {
  for (const bool transposed : {false, true}) {
    const auto shape = attempt([&] { return parse_descriptor(text, transposed).shape; });
    if (!shape) continue;
    ensure(shape->repeats >= 1, "a layer occurs at least once");
    ensure(parse_descriptor(descriptor_text(shape->problem), transposed).shape.problem == shape->problem,
           "a geometry survives printing");
  }
}

}  // namespace convjit
