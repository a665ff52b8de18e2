#include "text/batch.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <utility>

#include "support/error.h"
#include "support/words.h"
#include "text/foreign.h"
#include "text/miopen.h"
#include "text/pasted.h"
#include "text/replay.h"
#include "text/settings.h"
#include "text/tokens.h"
#include "text/trace.h"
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

std::string prefix(const std::string& file, int64_t line) {
  return line == 0 ? "" : place(file, line) + ": ";
}

// benchdnn's -v5.
bool is_verbosity(Text token) { return token.starts_with("-v") && to_integer(token.substr(2)); }

// The cases that were skipped for one reason.
struct Skipped {
  std::string first;  // its place and the reason
  int64_t count = 0;
};

class BatchReader {
 public:
  BatchReader(bool may_include, std::span<const Text> other_options, const Warn& warn,
              std::function<void(const std::string&)> opening = {})
      : may_include_(may_include), other_options_(other_options), warn_(warn), opening_(std::move(opening)) {}

  void read_command_line(std::span<const std::string> words) {
    const std::vector<PastedCommand> commands = find_commands(words);
    for (const PastedCommand& command : commands) read_command(command, "", 0);
    if (commands.empty()) read_tokens(tokens_of(words, 0), "", cases_);
    if (!unused_option_.empty() && problems_seen_) {
      fail_input(
          "{} has no effect where it stands; options apply to the descriptors and batch files after them",
          quote(unused_option_));
    }
  }

  // Whether a file is a log shows only at its first log line, so the text before that is kept until then.
  void read_lines(LineReader lines, const std::string& file) {
    const Text start = in_context([&] { return place(file, 1); }, [&] { return lines.start(); });
    in_context([&] { return place(file, 1); }, [&] { refuse_foreign_file(start); });
    // Of the options in force, only --mb and --match apply to recorded calls.
    Settings recorded{.match = settings_.match, .batch = settings_.batch};
    if (starts_as_trace(start)) {
      recorded.math = settings_.math;  // A trace does not say whether PyTorch allowed tf32.
      return replay(file, recorded, [&](const Recording& all) { return replay_trace(all, lines); });
    }
    std::string text;
    std::optional<bool> is_batch;
    while (const auto line =
               in_context([&] { return place(file, lines.number()); }, [&] { return lines.next(); })) {
      if (!is_batch && is_miopen_log_line(*line)) is_batch = starts_as_batch(text);
      if (is_log_line(*line) || is_batch == false)
        return replay(file, recorded, [&](const Recording& all) { return replay_log(all, lines, *line); });
      text.append(*line).push_back('\n');
      if (bytes_ + std::ssize(text) > kMaxBatchBytes) {
        fail_input("{}: the batch is longer than the limit of {} bytes", place(file, lines.number()),
                   kMaxBatchBytes);
      }
    }
    bytes_ += std::ssize(text);
    read_passages(text, file);
  }

  std::vector<Case> finish() {
    if (skipped_.empty()) return std::move(cases_);
    if (cases_.empty()) fail_not_offered("{}", skipped_.front().first);
    int64_t count = 0;
    for (const Skipped& some : skipped_) count += some.count;
    const auto line = [](const Skipped& some) { return format("{} like {}", some.count, some.first); };
    warn_(format("skipped {} of the cases, which convjit does not offer:\n  {}", count,
                 join(skipped_, "\n  ", line)),
          count);
    return std::move(cases_);
  }

 private:
  void read_passages(Text text, const std::string& file) {
    std::optional<int64_t> output;
    for (const Passage& passage : split_passages(text)) {
      for (const PastedCommand& command : passage.commands) read_command(command, file, passage.line);
      if (passage.kind == Passage::Kind::Output && !output) output = passage.line;
      if (passage.kind != Passage::Kind::Batch) continue;
      TokenReader tokens(passage.text, passage.line - 1);
      read_tokens(
          [&] {
            return in_context([&] { return place(file, tokens.line()); }, [&] { return tokens.next(); });
          },
          file, cases_);
    }
    if (output && warn_)
      warn_(
          format("{}: the text after a command is taken for its output, and left out", place(file, *output)),
          0);
  }

  // A command starts from the options in force, and its own end with it.
  void read_command(const PastedCommand& command, const std::string& file, int64_t line) {
    read_tokens(tokens_of(command.before, line), file, cases_);
    const Settings outer = settings_;
    const size_t first = cases_.size();
    LoggedCase own{command.arguments};
    if (command.program == PastedCommand::Program::Convjit)
      own = without_other_options(own.tokens, file, line);
    if (command.program == PastedCommand::Program::MiOpenDriver) {
      const auto where = [&] { return prefix(file, line) + "MIOpenDriver"; };
      try {
        own.tokens = in_context(where, [&] { return translate_miopen(command.arguments); });
      } catch (const NotOffered& reason) {
        return skip("", reason.what());
      }
    }
    read_tokens(tokens_of(own.tokens, line), file, cases_);
    for (size_t i = first; i < cases_.size() && !own.tiling.empty(); ++i) cases_[i].tiling = own.tiling;
    settings_ = outer;
  }

  // A file must not choose the device, nor the files that the command writes.
  LoggedCase without_other_options(std::span<const std::string> words, const std::string& file,
                                   int64_t line) {
    LoggedCase own;
    for (const std::string& word : words) {
      const std::string name = option_name(word);
      if (name == "--tiling" && word.size() > name.size()) {
        own.tiling = word.substr(name.size() + 1);
      } else if (std::ranges::count(other_options_, name) == 0) {
        own.tokens.push_back(word);
      } else if (warn_) {
        warn_(format("{}{} is left out of the pasted command; give it on the command line",
                     prefix(file, line), quote(word)),
              0);
      }
    }
    return own;
  }

  void read_tokens(const NextToken& next, const std::string& file, std::vector<Case>& cases) {
    while (const auto token = next()) {
      const auto where = [&] { return prefix(file, token->line) + quote(token->text); };
      if (token->line == 0 && read_quoted_commands(token->text, file)) continue;
      std::optional<std::string> included;
      std::vector<std::string> reasons;
      in_context(where, [&] {
        if (token->text.starts_with('-')) {
          included = read_option(token->text, next);
        } else if (has_typographic_dash(token->text)) {
          fail_input("this starts with a typographic dash; an option starts with two hyphens, --");
        } else {
          reasons = read_descriptor(token->text, cases);
        }
      });
      for (const std::string& reason : reasons) skip(where() + ": ", reason);
      // Outside the context, so that an error names the included file alone.
      if (included) include(*included, where);
    }
  }

  // A whole line of commands may come as one argument. Returns whether `word` is one.
  bool read_quoted_commands(Text word, const std::string& file) {
    if (word.starts_with('-')) return false;
    const std::vector<PastedCommand> commands = find_commands(word);
    if (commands.empty() || !commands[0].before.empty() || commands[0].arguments.empty()) return false;
    for (const PastedCommand& command : commands) read_command(command, file, 0);
    return true;
  }

  // A log leaves out whole lines, and counts each time that one occurs.
  void skip(const std::string& where, const std::string& reason) {
    if (!warn_ || replaying_) fail_not_offered("{}{}", where, reason);
    const auto [entry, is_new] = position_of_reason_.try_emplace(reason, skipped_.size());
    if (is_new) skipped_.push_back({where + reason});
    ++skipped_[entry->second].count;
  }

  // Returns the path of a file to include.
  std::optional<std::string> read_option(Text token, const NextToken& next) {
    if (is_verbosity(token)) return std::nullopt;
    const size_t equals = token.find('=');
    const std::string name = option_name(token);
    const OptionHelp* option = find_option(token);
    if (option == nullptr) {
      std::vector<Text> known(other_options_.begin(), other_options_.end());
      if (std::ranges::count(known, name) > 0) fail_input("this option belongs on the command line");
      for (const OptionHelp& one : problem_options()) known.push_back(one.name);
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
    value = std::string(unquoted(value));
    if (name == "--batch") return find_file(value);
    apply_option(settings_, name, value);
    if (unused_option_.empty() && !option->meaning.empty()) unused_option_ = token;
    return std::nullopt;
  }

  // Returns the reason for each case that it left out.
  std::vector<std::string> read_descriptor(Text token, std::vector<Case>& cases) {
    combinations_ += count_combinations(settings_);
    if (combinations_ > kMaxCases) fail_input("the batch has more than the limit of {} cases", kMaxCases);
    const bool is_path =
        may_include_ && !replaying_ && !Text(token).ends_with('"') && token.find_first_of("./") != Text::npos;
    if (is_path && identify(std::string(token)))
      fail_input("this is a file, not a descriptor; put --batch= before it");
    note_problems();
    return expand_cases(settings_, parse_descriptor(token, settings_.transposed), cases);
  }

  void note_problems() {
    problems_seen_ = true;
    unused_option_.clear();
  }

  std::string find_file(const std::string& name) const {
    if (!may_include_ || replaying_) fail_input("this text may not include files");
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

  // Each record is read from the settings `start`.
  void replay(const std::string& file, const Settings& start,
              const std::function<std::vector<Case>(const Recording&)>& read_all) {
    const auto read = [&](std::span<const std::string> tokens, int64_t line) {
      settings_ = start;
      std::vector<Case> found;
      read_tokens(tokens_of(tokens, line), file, found);
      return found;
    };
    const Settings outer = settings_;
    replaying_ = true;
    std::ranges::move(read_all({file, warn_, read, [&] { return combinations_ > kMaxCases; }}),
                      std::back_inserter(cases_));
    replaying_ = false;
    settings_ = outer;
  }

  bool may_include_;
  bool replaying_ = false;
  std::span<const Text> other_options_;
  const Warn& warn_;
  std::function<void(const std::string&)> opening_;
  Settings settings_;
  std::vector<Case> cases_;
  std::vector<Skipped> skipped_;
  std::map<std::string, size_t> position_of_reason_;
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

const OptionHelp* find_option(Text token) {
  const std::span<const OptionHelp> options = problem_options();
  const auto option = std::ranges::find(options, option_name(token), &OptionHelp::name);
  return option == options.end() ? nullptr : &*option;
}

std::vector<Case> read_cases(std::span<const std::string> tokens, std::span<const Text> other_options,
                             const Warn& warn, const std::function<void(const std::string&)>& opening) {
  BatchReader reader(true, other_options, warn, opening);
  reader.read_command_line(tokens);
  return reader.finish();
}

std::vector<Case> parse_cases(Text text, const Warn& warn) {
  BatchReader reader(false, {}, warn);
  reader.read_lines(LineReader::over(text), "");
  return reader.finish();
}

Case parse_case(Text text) {
  std::vector<Case> cases = parse_cases(text);
  if (cases.size() != 1) fail_input("{} gives {} problems; exactly one is needed", quote(text), cases.size());
  return std::move(cases.front());
}

}  // namespace convjit
