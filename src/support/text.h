// Formatting. Only text.cpp compiles fmt's implementation, which keeps every other file quick to build
// and leaves no shared library to ship.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

namespace convjit {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

// An object, since a call of a function with a standard string would also find std::format.
struct Format {
  template <class... Args>
  std::string operator()(fmt::format_string<const Args&...> pattern, const Args&... arguments) const {
#if FMT_VERSION < 100000
    return format_arguments(pattern, fmt::make_format_args(arguments...));
#else
    return format_arguments(pattern.get(), fmt::make_format_args(arguments...));
#endif
  }
};
inline constexpr Format format;  // NOLINT(readability-identifier-naming): it is used as a function

// The pieces between separators, empty ones included. The views point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);

template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += show(item);
    first = false;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return format("{}", item); });
}

}  // namespace convjit
