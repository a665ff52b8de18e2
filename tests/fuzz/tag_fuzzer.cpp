// Layout tags: any text gives an input error, or a layout that survives printing and parsing.
#include <cstdlib>

#include "convjit/error.hpp"
#include "layout/tag.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace convjit;
  for (Point sizes{5, 17, 1, 3, 2, 4}; !sizes.empty(); sizes.pop_back()) {
    std::optional<Layout> layout;
    try {
      layout = tag_layout({data, size}, sizes);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::Input) throw;
    }
    if (layout && tag_layout(layout_tag(*layout, sizes).value(), sizes) != layout) std::abort();
  }
  return 0;
}
