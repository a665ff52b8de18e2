// The arguments of MIOpenDriver, AMD's test program, which MIOpen's log also prints for each call:
//   convfp16 -n 2 -c 8 -H 9 -W 9 -k 8 -y 3 -x 3 -p 1 -q 1 -F 1
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace convjit {

// Whether the first argument names a convolution, and not another of MIOpen's operations.
bool is_miopen_convolution(std::span<const std::string> arguments);

// The same cases as options and a descriptor. A flag that is left out has the driver's default.
std::vector<std::string> translate_miopen(std::span<const std::string> arguments);

}  // namespace convjit
