// Turns the lines of a log of oneDNN, MIOpen or convjit into options and a descriptor.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace convjit {

struct LoggedCase {
  std::vector<std::string> tokens;  // the descriptor is last
  std::string tiling;
};

// Whether oneDNN or convjit printed this line. Launchers and loggers may have put a prefix before it.
bool is_log_line(std::string_view line);
// The same for MIOpen, whose lines are commands, and so may also be pasted into a batch file.
bool is_miopen_log_line(std::string_view line);

// Returns nothing for a line that is not the execution or plan of a convolution.
std::optional<LoggedCase> parse_log_line(std::string_view line);

}  // namespace convjit
