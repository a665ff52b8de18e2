// A broken rule. The part that finds it knows only the rule; the machine adds statements and threads.
#pragma once

#include <optional>
#include <string>

#include "backend/sim/clock.h"
#include "support/text.h"

namespace convjit::sim {

struct Fault {
  std::string message;          // starts with the kind of fault: "race: ..."
  std::optional<Mark> earlier;  // the access that this one conflicts with
};

template <class... Args>
[[noreturn]] void fault(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw Fault{convjit::format(pattern, arguments...)};
}

}  // namespace convjit::sim
