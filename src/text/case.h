// A problem as text gives it, and its one-line form.
#pragma once

#include <cstdint>
#include <string>

#include "problem/arguments.h"

namespace convjit {

struct Case {
  Problem problem;
  std::string name;     // without the "*N"; possibly empty
  int64_t repeats = 1;  // how often the layer occurs in its network or log
  GivenValues values;
  std::string tiling;  // from a "convjit: plan" log line, or empty
  bool operator==(const Case&) const = default;
};

// Options and a descriptor that parse_case() reads back as an equal problem:
//   --dir=FWD_D --dt=bf16 --stag=nhwc --dtag=nhwc mb8_ic64oc64_ih56oh56kh3ph1
// It holds no text of the user's.
std::string to_string(const Problem& problem);

// This one adds the given values, but still not the name.
std::string to_string(const Problem& problem, const GivenValues& values);

}  // namespace convjit
