// A tensor as TMA sees it. All lists are innermost first. Expressions are over
// sizes; elements outside `extents` read as zero and are not written.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "expr/expr.h"

namespace convjit {

// Each load walks `pixels` positions through all dimensions but the first, and takes box[0] elements of
// each. Along spatial dimension i it steps from lower[i] to below extent + upper[i].
template <class Size>
struct Im2colOf {
  int pixels = 0;
  std::vector<Size> lower;
  std::vector<Size> upper;
};

template <class Size>
struct TensorMapOf {
  std::string name;
  int pointer = 0;  // indexes Kernel::pointers
  int element_bytes = 2;
  bool rounds_to_tf32 = false;  // loads round each f32 to nearest
  std::vector<Size> extents;
  std::vector<Size> strides;  // bytes; strides[0] is element_bytes
  std::vector<int> box;       // the elements delivered along each dimension; only box[0] for im2col
  std::vector<int> steps;     // the distance between them, 1 to 8; steps[0] is 1
  int swizzle_bytes = 0;
  std::optional<Im2colOf<Size>> im2col;
};

using Im2col = Im2colOf<Expr>;
using TensorMap = TensorMapOf<Expr>;

// The same map, with `convert` applied to each of its sizes.
template <class Size, class Convert, class Other = std::invoke_result_t<Convert, Size>>
TensorMapOf<Other> with_sizes(const TensorMapOf<Size>& map, Convert convert) {
  const auto all = [&](const std::vector<Size>& sizes) {
    std::vector<Other> converted;
    converted.reserve(sizes.size());
    for (const Size& size : sizes) converted.push_back(convert(size));
    return converted;
  };
  TensorMapOf<Other> result{map.name,         map.pointer,      map.element_bytes, map.rounds_to_tf32,
                            all(map.extents), all(map.strides), map.box,           map.steps,
                            map.swizzle_bytes};
  if (const auto& walk = map.im2col) result.im2col = {walk->pixels, all(walk->lower), all(walk->upper)};
  return result;
}

}  // namespace convjit
