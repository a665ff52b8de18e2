// The sizes that a layer's src may have.
#pragma once

#include <cstdint>
#include <vector>

namespace convjit {

// Each list is over src's dimensions, [n, ic, spatial...]. A dimension takes the sizes least, least + step...
// up to most, whatever the others take.
struct SizeRange {
  std::vector<int64_t> least = {};
  std::vector<int64_t> most = {};
  std::vector<int64_t> step = {};  // all 1 if it is empty
};

}  // namespace convjit
