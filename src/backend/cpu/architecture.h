// What the printer must know about the instruction set behind a CPU target.
#pragma once

#include <string_view>

#include "target/target.h"

namespace convjit::cpu {

struct Architecture {
  std::string_view target;
  std::string_view triple;
  std::string_view processor;       // LLVM's name for the least one that has the instructions
  int masked_element_bytes = 0;     // the narrowest element of a masked vector access; 0 if there is none
  bool fast_masked_stores = false;  // AMD's AVX2 masked store takes tens of cycles
  bool float_minimum = false;
  std::string_view vector_constraint;  // names a vector register in inline assembly
};

const Architecture& architecture(const Target& target);

}  // namespace convjit::cpu
