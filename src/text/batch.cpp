#include "text/batch.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <utility>

#include "support/error.h"
#include "support/words.h"
#include "text/settings.h"
#include "text/tokens.h"
#include "text/verbose_log.h"

namespace convjit {
namespace {

using Text = std::string_view;
using NextToken = std::function<std::optional<Token>()>;
using FileIdentity = std::pair<dev_t, ino_t>;

std::optional<FileIdentity> identify(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileIdentity{status.st_dev, status.st_ino};
}

NextToken tokens_of(std::span<const std::string> words, int64_t line) {
  return [words, line, next = size_t{0}]() mutable {
    return next < words.size() ? std::optional(Token{words[next++], line}) : std::nullopt;
  };
}

// "layers.txt:3". The command line has no name and no lines.
std::string place(const std::string& file, int64_t line) {
  return file.empty() ? format("line {}", line) : format("{}:{}", file, line);
}

// What is known of the log being read.
struct Log {
  std::string file;
  Settings start;                                                           // for each line
  std::map<std::string, std::optional<std::vector<size_t>>> cases_of_line;  // nothing if it was refused
  std::map<std::string, size_t> position_of_case;
  bool replayed = false;
  int64_t left_out = 0;
  std::vector<std::string> reasons;  // the first few
};

constexpr size_t kMostReasons = 10;

class BatchReader {
 public:
  BatchReader(bool may_include, std::span<const Text> other_options, const Warn& warn,
              std::function<void(const std::string&)> opening = {})
      : may_include_(may_include), other_options_(other_options), warn_(warn), opening_(std::move(opening)) {}

  void read_command_line(std::span<const std::string> words) {
    read_tokens(tokens_of(words, 0), "", cases_);
    if (!unused_option_.empty() && problems_seen_) {
      fail_input(
          "{} has no effect where it stands; options apply to the descriptors and batch files after them",
          quote(unused_option_));
    }
  }

  // Whether a file is a log shows only at its first log line, so the text before that is kept until then.
  void read_lines(LineReader lines, const std::string& file) {
    std::string text;
    while (const auto line =
               in_context([&] { return place(file, lines.number()); }, [&] { return lines.next(); })) {
      if (is_log_line(*line)) return read_log(lines, *line, file);
      text.append(*line).push_back('\n');
      if (bytes_ + std::ssize(text) > kMaxBatchBytes) {
        fail_input("{}: the batch is longer than the limit of {} bytes", place(file, lines.number()),
                   kMaxBatchBytes);
      }
    }
    bytes_ += std::ssize(text);
    TokenReader tokens(text);
    read_tokens(
        [&] { return in_context([&] { return place(file, tokens.line()); }, [&] { return tokens.next(); }); },
        file, cases_);
  }

  std::vector<Case> take_cases() { return std::move(cases_); }

 private:
  void read_tokens(const NextToken& next, const std::string& file, std::vector<Case>& cases) {
    while (const auto token = next()) {
      const auto where = [&] {
        return (token->line == 0 ? "" : place(file, token->line) + ": ") + quote(token->text);
      };
      std::optional<std::string> included;
      in_context(where, [&] {
        if (token->text.starts_with('-')) {
          included = read_option(token->text, next);
        } else if (token->text.starts_with("\u2013") || token->text.starts_with("\u2014")) {
          fail_input("this starts with a typographic dash; an option starts with two hyphens, --");
        } else {
          read_descriptor(token->text, cases);
        }
      });
      // Outside the context, so that an error names the included file alone.
      if (included) include(*included, where);
    }
  }

  // Returns the path of a file to include.
  std::optional<std::string> read_option(Text token, const NextToken& next) {
    const size_t equals = token.find('=');
    const std::string name = option_name(token);
    const auto options = problem_options();
    const auto option = std::ranges::find(options, Text(name), &OptionHelp::name);
    if (option == options.end()) {
      std::vector<Text> known(other_options_.begin(), other_options_.end());
      if (std::ranges::count(known, name) > 0) fail_input("this option belongs on the command line");
      for (const OptionHelp& one : options) known.push_back(one.name);
      fail_input("unknown option{}", suggestion(name, known));
    }
    std::string value(equals == Text::npos ? "" : token.substr(equals + 1));
    if (option->value.empty() && equals != Text::npos) fail_input("this option takes no value");
    if (!option->value.empty() && equals == Text::npos) {
      const auto following = next();
      if (!following || following->text.starts_with("--"))
        fail_input("a value is missing: {}={}", name, option->value);
      value = following->text;
    }
    if (value.size() >= 2 && value.starts_with('"') && value.ends_with('"'))
      value = value.substr(1, value.size() - 2);
    if (name == "--batch") return find_file(value);
    apply_option(settings_, name, value);
    if (unused_option_.empty()) unused_option_ = token;
    return std::nullopt;
  }

  void read_descriptor(Text token, std::vector<Case>& cases) {
    combinations_ += count_combinations(settings_);
    if (combinations_ > kMaxCases) fail_input("the batch has more than the limit of {} cases", kMaxCases);
    const bool is_path =
        may_include_ && !Text(token).ends_with('"') && token.find_first_of("./") != Text::npos;
    if (is_path && identify(std::string(token)))
      fail_input("this is a file, not a descriptor; put --batch= before it");
    expand_cases(settings_, parse_descriptor(token, settings_.transposed), cases);
    note_problems();
  }

  void note_problems() {
    problems_seen_ = true;
    unused_option_.clear();
  }

  std::string find_file(const std::string& name) const {
    if (!may_include_) fail_input("this text may not include files");
    if (name.empty() || name.find('\0') != std::string::npos) fail_input("a file name is missing");
    if (identify(name) || name.starts_with('/')) return name;
    for (auto directory = directories_.rbegin(); directory != directories_.rend(); ++directory) {
      if (identify(*directory + name)) return *directory + name;
    }
    return name;
  }

  void include(const std::string& path, const std::function<std::string()>& where) {
    const auto identity = identify(path);
    LineReader lines = in_context(where, [&] {
      if (identity && std::ranges::count(open_files_, identity) > 0) fail_input("the file includes itself");
      if (open_files_.size() >= kMaxIncludeDepth)
        fail_input("includes nest deeper than the limit of {}", kMaxIncludeDepth);
      if (++includes_ > kMaxIncludes)
        fail_input("the batch has more than the limit of {} includes", kMaxIncludes);
      if (opening_) opening_(path);
      return LineReader::open(path);
    });
    const std::string directory = path.substr(0, path.rfind('/') + 1);
    std::erase(directories_, directory);
    directories_.push_back(directory);
    open_files_.push_back(identity);
    read_lines(std::move(lines), path);
    open_files_.pop_back();
    note_problems();
  }

  // Each distinct problem is replayed once. Of the options in force, only --mb and --match apply.
  void read_log(LineReader& lines, Text first, const std::string& file) {
    Log log{.file = file, .start = {.match = settings_.match, .batch = settings_.batch}};
    const Settings outer = settings_;
    const bool may_include = std::exchange(may_include_, false);
    const auto where = [&] { return place(file, lines.number()); };
    for (std::optional<Text> line = first; line; line = in_context(where, [&] { return lines.next(); })) {
      try {
        const auto logged = in_context(where, [&] { return parse_log_line(*line); });
        if (logged) replay(*logged, lines.number(), log);
      } catch (const Error& error) {
        const bool past_limit = combinations_ > kMaxCases || std::ssize(log.cases_of_line) > kMaxCases;
        if (error.kind() != Error::Kind::Input || !warn_ || past_limit) throw;
        if (log.reasons.size() < kMostReasons) log.reasons.emplace_back(error.what());
        ++log.left_out;
      }
    }
    if (!log.replayed && log.left_out > 0) fail_input("{}", log.reasons.front());
    if (!log.replayed) fail_input("{}: the log ends without an executed convolution", where());
    if (log.left_out > 0) {
      warn_(format("left out {} of the log's lines:\n  {}", log.left_out, join(log.reasons, "\n  ")));
    }
    may_include_ = may_include;
    settings_ = outer;
  }

  void replay(const LoggedCase& logged, int64_t line, Log& log) {
    const std::string text = join(logged.tokens, " ") + " " + logged.tiling;
    if (std::ssize(text) > kMaxTokenBytes) {
      fail_input("{}: the line is longer than the limit of {} bytes", place(log.file, line), kMaxTokenBytes);
    }
    const auto [entry, is_new] = log.cases_of_line.try_emplace(text);
    if (std::ssize(log.cases_of_line) > kMaxCases)
      fail_input("{}: the log has more than the limit of {} cases", place(log.file, line), kMaxCases);
    std::optional<std::vector<size_t>>& positions = entry->second;
    if (is_new) positions = read_logged_cases(logged, line, log);
    if (!positions) {
      ++log.left_out;
      return;
    }
    for (const size_t position : *positions) ++cases_[position].repeats;
    log.replayed = true;
  }

  // Lines that differ may still give one case, as they do when --mb replaces their batch sizes.
  std::vector<size_t> read_logged_cases(const LoggedCase& logged, int64_t line, Log& log) {
    settings_ = log.start;
    std::vector<Case> found;
    read_tokens(tokens_of(logged.tokens, line), log.file, found);
    std::vector<size_t> positions;
    for (Case& one : found) {
      one.repeats = 0;
      one.tiling = logged.tiling;
      const std::string key = format("{} {} {}", to_string(one.problem, one.values), one.tiling, one.name);
      const auto [entry, is_new] = log.position_of_case.try_emplace(key, cases_.size());
      if (is_new) cases_.push_back(std::move(one));
      positions.push_back(entry->second);
    }
    return positions;
  }

  bool may_include_;
  std::span<const Text> other_options_;
  const Warn& warn_;
  std::function<void(const std::string&)> opening_;
  Settings settings_;
  std::vector<Case> cases_;
  std::vector<std::string> directories_;  // of earlier batch files, the latest last
  std::vector<std::optional<FileIdentity>> open_files_;
  int includes_ = 0;
  int64_t bytes_ = 0;
  double combinations_ = 0;
  bool problems_seen_ = false;
  std::string unused_option_;  // the first since the last descriptor or file
};

}  // namespace

std::string option_name(Text token) {
  std::string name = lower_case(token.substr(0, token.find('=')));
  std::ranges::replace(name, '_', '-');
  return name;
}

std::vector<Case> read_cases(std::span<const std::string> tokens, std::span<const Text> other_options,
                             const Warn& warn, const std::function<void(const std::string&)>& opening) {
  BatchReader reader(true, other_options, warn, opening);
  reader.read_command_line(tokens);
  return reader.take_cases();
}

std::vector<Case> parse_cases(Text text, const Warn& warn) {
  BatchReader reader(false, {}, warn);
  reader.read_lines(LineReader::over(text), "");
  return reader.take_cases();
}

Case parse_case(Text text) {
  std::vector<Case> cases = parse_cases(text);
  if (cases.size() != 1) fail_input("{} gives {} problems; exactly one is needed", quote(text), cases.size());
  return std::move(cases.front());
}

}  // namespace convjit
