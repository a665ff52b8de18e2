// ONNX's rules for the padding of Conv and ConvTranspose.
//
// SAME keeps ceil(input / stride) outputs, or input * stride when transposed. The total padding follows from
// that size, and its odd element goes last under SAME_UPPER and first otherwise. For an input of 5, 4 taps
// and stride 1 the total is 3: (1, 2) under SAME_UPPER, and (2, 1) under SAME_LOWER.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "convjit/convjit.hpp"

namespace convjit {

// Sets `padding` and `padding_end`. The other lists of `description` have a value for each axis. An absent
// attribute is empty.
void set_onnx_padding(Description& description, std::string_view auto_pad, std::span<const int64_t> pads,
                      std::span<const int64_t> output_shape);

}  // namespace convjit
