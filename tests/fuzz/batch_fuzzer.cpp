// Batch files and logs: any text gives an input error, or problems that survive printing and parsing.
#include <cstdlib>

#include "convjit/error.hpp"
#include "problem/arguments.h"
#include "problem/batch.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace convjit;
  std::vector<Case> cases;
  try {
    cases = parse_cases({data, size});
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::Input) throw;
  }
  if (cases.size() > 8) cases.resize(8);
  for (const Case& one : cases) {
    if (count_flops(one.problem) < 0 || count_bytes(one.problem) < 0) std::abort();
    if (parse_case(to_string(one.problem, one.values)).problem != one.problem) std::abort();
  }
  return 0;
}
