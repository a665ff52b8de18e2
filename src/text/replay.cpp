#include "text/replay.h"

#include <map>
#include <optional>
#include <utility>

#include "support/error.h"
#include "text/tokens.h"
#include "text/trace.h"
#include "text/verbose_log.h"

namespace convjit {
namespace {

constexpr size_t kMostReasons = 10;

class Replay {
 public:
  explicit Replay(const Recording& recording) : recording_(recording) {}

  std::vector<Case> log(LineReader& lines, std::string_view first) && {
    const auto where = [&] { return place(recording_.file, lines.number()); };
    for (std::optional line = first; line; line = in_context(where, [&] { return lines.next(); })) {
      line_ = lines.number();
      tolerate([&] {
        if (const auto logged = in_context(where, [&] { return parse_log_line(*line); })) replay(*logged);
      });
    }
    return finish();
  }

  std::vector<Case> trace(LineReader& bytes) && {
    const auto where = [&] { return here(); };
    read_trace(bytes, line_, where, [&](const TracedCall& call) {
      tolerate([&] {
        for (const LoggedCase& logged : in_context(where, call)) replay(logged);
      });
    });
    return finish();
  }

 private:
  std::string here() const { return place(recording_.file, line_); }

  std::vector<Case> finish() {
    if (!replayed_ && left_out_ > 0) fail_input("{}", reasons_.front());
    if (!replayed_) fail_input("{}: the file ends without an executed convolution", here());
    if (left_out_ > 0) {
      recording_.warn(format("left out {} of the recorded calls:\n  {}", left_out_, join(reasons_, "\n  ")),
                      left_out_);
    }
    return std::move(cases_);
  }

  void tolerate(const std::function<void()>& replay_one) {
    try {
      replay_one();
    } catch (const Error& error) {
      const bool past_limit = recording_.is_past_limit() || std::ssize(cases_of_line_) > kMaxCases;
      if (error.kind() != Error::Kind::Input || !recording_.warn || past_limit) throw;
      if (reasons_.size() < kMostReasons) reasons_.emplace_back(error.what());
      ++left_out_;
    }
  }

  void replay(const LoggedCase& logged) {
    const std::string text = join(logged.tokens, " ") + " " + logged.tiling;
    if (std::ssize(text) > kMaxTokenBytes)
      fail_input("{}: the line is longer than the limit of {} bytes", here(), kMaxTokenBytes);
    const auto [entry, is_new] = cases_of_line_.try_emplace(text);
    if (std::ssize(cases_of_line_) > kMaxCases)
      fail_input("{}: the log has more than the limit of {} cases", here(), kMaxCases);
    std::optional<std::vector<size_t>>& positions = entry->second;
    if (is_new) positions = read(logged);
    if (!positions) {
      ++left_out_;
      return;
    }
    for (const size_t position : *positions) ++cases_[position].repeats;
    replayed_ = true;
  }

  // Lines that differ may still give one case, as they do when --mb replaces their batch sizes.
  std::vector<size_t> read(const LoggedCase& logged) {
    std::vector<size_t> positions;
    for (Case& one : recording_.read(logged.tokens, line_)) {
      one.repeats = 0;
      one.tiling = logged.tiling;
      const std::string key = format("{} {} {}", to_string(one.problem, one.values), one.tiling, one.name);
      const auto [entry, is_new] = position_of_case_.try_emplace(key, cases_.size());
      if (is_new) cases_.push_back(std::move(one));
      positions.push_back(entry->second);
    }
    return positions;
  }

  const Recording& recording_;
  std::vector<Case> cases_;
  std::map<std::string, std::optional<std::vector<size_t>>> cases_of_line_;  // nothing if it was refused
  std::map<std::string, size_t> position_of_case_;
  int64_t line_ = 1;
  bool replayed_ = false;
  int64_t left_out_ = 0;
  std::vector<std::string> reasons_;  // the first few
};

}  // namespace

std::vector<Case> replay_log(const Recording& recording, LineReader& lines, std::string_view first) {
  return Replay(recording).log(lines, first);
}

std::vector<Case> replay_trace(const Recording& recording, LineReader& bytes) {
  return Replay(recording).trace(bytes);
}

}  // namespace convjit
