// Calls: barriers for every device, and Intel's sub-group built-ins.
#pragma once

#include "backend/opencl/expressions.h"

namespace convjit::opencl {

void print_call(const Call& call, const Kernel& kernel, ExpressionPrinter& expressions, Text& text);

// "local" or "global".
inline std::string_view address_space(int pointer) {
  return pointer == Address::kShared ? "local" : "global";
}

// A load that defines its variable, which is zero unless it is valid.
struct Read {
  Expr variable;
  int word_bytes = 0;
  Address address;
  Expr valid;
};

// `spell` gives the text that reads a type at an address.
void print_read(const Read& read, const Kernel& kernel, ExpressionPrinter& expressions, Text& text,
                const std::function<std::string(const std::string&, const std::string&)>& spell);

}  // namespace convjit::opencl
