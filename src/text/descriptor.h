// benchdnn's descriptors: the sizes of a convolution in one word, such as mb8_ic64oc64_ih56kh3ph1_n"name".
#pragma once

#include <string>
#include <string_view>

#include "text/case.h"

namespace convjit {

struct Descriptor {
  Case shape;                    // its problem has valid geometry and nothing else
  bool group_dimension = false;  // `g` is written, even as g1
};

Descriptor parse_descriptor(std::string_view text, bool transposed);

std::string descriptor_text(const Problem& problem);

}  // namespace convjit
