// Reads problems from a command line, benchdnn's batch files, pasted commands, logs and profiler traces.
//
// Options persist, and each descriptor yields the product of their lists:
//   --dt=f32,bf16 --dir=fwd,bwd_d ic8oc8ih10kh3     is four cases.
// Every case is validated. Errors are input errors that give the file, the line and the token.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/case.h"

namespace convjit {

constexpr int kMaxIncludeDepth = 32;
constexpr int kMaxIncludes = 10'000;
constexpr int64_t kMaxCases = 500'000;        // counting those that --match drops
constexpr int64_t kMaxTokenBytes = 16'384;    // also of a log line that is replayed
constexpr int64_t kMaxBatchBytes = 32 << 20;  // over all includes; a log may be of any length

// Hears of what was left out, and of how many cases that is: those that convjit does not offer, and the
// damaged lines of a log. Without one, such a case is an error, as it is when no other case is left.
using Warn = std::function<void(const std::string& text, int64_t cases)>;

// `tokens` are a command line's words. An option's value follows `=` or is the next word. Since an option
// applies to what comes after it, one that no descriptor or --batch follows is an error.
// `other_options` ("--device") are the caller's own, and only serve to suggest a spelling.
// `opening` hears the path of each file before it is read, included ones too.
std::vector<Case> read_cases(std::span<const std::string> tokens,
                             std::span<const std::string_view> other_options = {}, const Warn& warn = {},
                             const std::function<void(const std::string&)>& opening = {});

// The same for the text of a batch file or log, which may not include others.
std::vector<Case> parse_cases(std::string_view text, const Warn& warn = {});

// Text that yields exactly one case.
Case parse_case(std::string_view text);

struct OptionHelp {
  std::string_view name;     // "--dt"
  std::string_view value;    // "SRC[:WEI:DST]", or empty for a flag
  std::string_view meaning;  // empty for one of benchdnn's that changes nothing
};

// Options are read in any letter case, and with `_` for `-`: "--Bia_dt=f32" gives "--bia-dt".
std::string option_name(std::string_view token);

// Every option that read_cases() knows.
std::span<const OptionHelp> problem_options();
// The one that `token` sets, or null.
const OptionHelp* find_option(std::string_view token);

}  // namespace convjit
