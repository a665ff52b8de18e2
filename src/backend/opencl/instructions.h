// Calls: barriers for every device, and Intel's sub-group built-ins.
#pragma once

#include "backend/opencl/expressions.h"

namespace convjit::opencl {

void print_call(const Call& call, const Kernel& kernel, ExpressionPrinter& expressions, Text& text);

// "local" or "global".
inline std::string_view address_space(int pointer) {
  return pointer == Address::kShared ? "local" : "global";
}

}  // namespace convjit::opencl
