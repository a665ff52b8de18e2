// Layout tags: a layout covers its tensor, and survives printing.
#include "fuzz/fuzzers.h"
#include "layout/tag.h"

namespace convjit {

void fuzz_tag(std::string_view text) {
  if (!attempt([&] { return leading_dimensions(text, 2); })) return;
  for (Point sizes{5, 17, 1, 3, 2, 4}; !sizes.empty(); sizes.pop_back()) {
    const auto layout = attempt([&] { return tag_layout(text, sizes); });
    if (!layout) continue;
    for (int dim = 0; dim < std::ssize(sizes); ++dim)
      ensure(layout->size(dim) >= sizes[dim], "a layout covers its tensor");
    ensure(tag_layout(layout_tag(*layout, sizes).value_or(""), sizes) == layout,
           "a layout survives printing");
  }
}

}  // namespace convjit
