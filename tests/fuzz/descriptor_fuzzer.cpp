// Descriptors: any text gives an input error, or a geometry that survives printing and parsing.
#include <cstdlib>
#include <optional>

#include "convjit/error.hpp"
#include "problem/descriptor.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace convjit;
  for (const bool transposed : {false, true}) {
    std::optional<Problem> problem;
    try {
      problem = parse_descriptor({data, size}, transposed).shape.problem;
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::Input) throw;
    }
    if (problem && parse_descriptor(descriptor_text(*problem), transposed).shape.problem != problem)
      std::abort();
  }
  return 0;
}
