// Turns the calls that a log or a profiler's trace records into cases: one for each distinct problem, with
// the number of its calls. A record that cannot be read is left out with a warning.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/batch.h"
#include "text/lines.h"

namespace convjit {

struct Recording {
  std::string file;
  const Warn& warn;
  // Reads a record's options and descriptor, which stand on the given line.
  std::function<std::vector<Case>(std::span<const std::string> tokens, int64_t line)> read;
  // Whether the whole batch has too many cases, which is no fault of one record.
  std::function<bool()> is_past_limit;
};

// `first` is the line that `lines` gave last.
std::vector<Case> replay_log(const Recording& recording, LineReader& lines, std::string_view first);
std::vector<Case> replay_trace(const Recording& recording, LineReader& bytes);

}  // namespace convjit
