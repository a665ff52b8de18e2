// Layout tags: the short names of dense, possibly blocked layouts.
//
// Letters a, b, c... are the logical dimensions, listed from outermost to innermost. A capital marks a
// blocked dimension, whose blocks follow as <size><letter> pairs: aBcd16b. `x` stands for the dimensions
// after the last one named: axb. The usual names work too, in any letter case: nhwc, nChw16c, gohwi,
// channels_last. Their spatial letters, when adjacent, stand for all spatial dimensions, so that nhwc
// also serves 1D and 3D.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "layout/layout.h"

namespace convjit {

// Throws an input error for a malformed tag, one of another rank, or sizes that overflow.
Layout tag_layout(std::string_view tag, std::span<const int64_t> sizes);

// How many dimensions before the `spatial` ones a tag names: 2 for ohwi, 3 for gohwi or, in 2D, abdec.
// Nothing for one like axb, which fits any number.
std::optional<int> leading_dimensions(std::string_view tag, int spatial);

// The tag from which tag_layout() gives exactly `layout`, written with one of `letters` per dimension
// ("nchw"). Nothing if the layout has gaps.
std::optional<std::string> layout_tag(const Layout& layout, std::span<const int64_t> sizes,
                                      std::string_view letters = "abcdef");

// One stride per dimension. Nothing if a dimension is blocked.
std::optional<std::vector<int64_t>> layout_strides(const Layout& layout, int rank);

}  // namespace convjit
