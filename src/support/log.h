// The log. It is silent unless CONVJIT_VERBOSE is set or the program has installed a handler.
#pragma once

#include <functional>
#include <string_view>

#include "support/text.h"

namespace convjit {

bool log_enabled();
// Adds the prefix "convjit: ". Lines of different threads never mix.
void log_line(std::string_view text);
// `handler` takes the lines, without a newline, in place of standard error. Null removes it.
void redirect_log(std::function<void(std::string_view)> handler);

template <class... Args>
void log_note(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  if (log_enabled()) log_line(format(pattern, arguments...));
}

}  // namespace convjit
