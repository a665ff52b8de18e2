#include "text/pasted.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "support/text.h"
#include "text/batch.h"
#include "text/tokens.h"

namespace convjit {
namespace {

using Text = std::string_view;
using Program = PastedCommand::Program;

// benchdnn prints the options of each case after the second name.
constexpr std::pair<Text, Program> kPrograms[] = {{"benchdnn", Program::Benchdnn},
                                                  {"__REPRO:", Program::Benchdnn},
                                                  {"convjit", Program::Convjit},
                                                  {"MIOpenDriver", Program::MiOpenDriver}};
constexpr Text kConvjitCommands[] = {"check", "bench", "explain", "emit", "tune", "export"};

// This also holds for a misspelt one, which must be reported and not taken for a prompt or for output.
bool resembles_descriptor(Text word) {
  word = word.substr(0, word.find_first_of("\"'/\\:,=@"));
  for (size_t at = 0; at + 2 < word.size(); ++at) {
    const bool channels = word.substr(at, 2) == "ic" || word.substr(at, 2) == "oc";
    const bool starts_key = at == 0 || word[at - 1] < 'a';
    if (channels && starts_key && word[at + 2] >= '0' && word[at + 2] <= '9') return true;
  }
  return false;
}

bool resembles_batch(Text word) {
  return (word.starts_with("--") && !word.starts_with("---")) || has_typographic_dash(word) ||
         resembles_descriptor(word);
}

bool ends_arguments(Text word) { return word.starts_with("2>") || word.find_first_of("|>&;") == 0; }

bool separates_commands(Text word) { return word == ";" || word == "&" || word == "&&" || word == "||"; }

// How many of the first words name a program, and which.
std::optional<std::pair<size_t, Program>> program_at(std::span<const std::string> words) {
  Text name = words[0];
  if (name.starts_with('-') || resembles_descriptor(name)) return std::nullopt;
  name.remove_prefix(name.find_last_of("/\\$>") + 1);
  if (name.ends_with(".exe")) name.remove_suffix(4);
  const auto* known = std::ranges::find(kPrograms, name, &std::pair<Text, Program>::first);
  if (known == std::end(kPrograms)) return std::nullopt;
  if (known->second != Program::Convjit) return std::pair(1, known->second);
  if (words.size() == 1 || std::ranges::count(kConvjitCommands, words[1]) == 0) return std::nullopt;
  return std::pair(2, Program::Convjit);
}

std::string without_shell_quotes(Text word) {
  std::string bare;
  while (!word.empty()) {
    const size_t closing = word[0] == '"' || word[0] == '\'' ? word.find(word[0], 1) : Text::npos;
    bare += closing == Text::npos ? word.substr(0, 1) : word.substr(1, closing - 1);
    word.remove_prefix(closing == Text::npos ? 1 : closing + 1);
  }
  return bare;
}

// Takes a line off `text`, with those that a backslash at its end joins to it.
Text take_line(Text& text) {
  size_t length = 0;
  for (bool continues = true; continues && length < text.size();) {
    const Text line = text.substr(length, text.find('\n', length) - length);
    const size_t last = line.find_last_not_of(" \t");
    continues = last != Text::npos && line[last] == '\\' && line[line.find_first_not_of(" \t")] != '#';
    length += line.size() + 1;
  }
  return std::exchange(text, text.substr(length)).substr(0, length);
}

std::optional<Text> first_word(Text line) {
  const std::vector<Text> words = words_of_line(line.substr(0, line.find('\n')), "");
  return words.empty() ? std::nullopt : std::optional(words[0]);
}

}  // namespace

std::vector<PastedCommand> find_commands(std::span<const std::string> words) {
  std::vector<PastedCommand> commands;
  std::vector<std::string> before;
  bool is_open = false;  // whether the words are the last command's arguments
  for (size_t i = 0; i < words.size();) {
    if (is_open && ends_arguments(words[i])) {
      i = std::ranges::find_if(words.subspan(i), separates_commands) - words.begin();
      is_open = false;
      continue;
    }
    if (const auto program = program_at(words.subspan(i))) {
      // A prompt may show a folder that is named after the program.
      if (is_open && std::ranges::none_of(commands.back().arguments, resembles_descriptor))
        commands.pop_back();
      commands.push_back({.program = program->second, .position = i});
      is_open = true;
      i += program->first;
      continue;
    }
    const OptionHelp* option = find_option(words[i]);
    const bool value_follows = option != nullptr && !option->value.empty() &&
                               words[i].find('=') == std::string::npos && i + 1 < words.size();
    const auto taken = words.subspan(i, value_follows ? 2 : 1);
    i += taken.size();
    if (is_open || (commands.empty() && (option != nullptr || resembles_descriptor(taken[0]))))
      std::ranges::copy(taken, std::back_inserter(is_open ? commands.back().arguments : before));
  }
  if (!commands.empty()) commands.front().before = std::move(before);
  return commands;
}

std::vector<PastedCommand> find_commands(Text line) {
  const auto occurs = [&](const auto& program) { return line.find(program.first) != Text::npos; };
  if (std::ranges::none_of(kPrograms, occurs)) return {};
  std::vector<std::string> words;
  for (const Text part : split(line, '\n')) {
    for (const Text word : words_of_line(part, "\"'")) {
      const Text bare = word.substr(0, word.find_last_not_of("\\;") + 1);
      if (!bare.empty()) words.push_back(without_shell_quotes(bare));
      if (word.find(';', bare.size()) != Text::npos) words.emplace_back(";");
    }
  }
  return find_commands(words);
}

std::vector<Passage> split_passages(Text text) {
  using enum Passage::Kind;
  std::vector<Passage> passages;
  for (int64_t number = 1; !text.empty();) {
    const Text line = take_line(text);
    Passage next{.text = line, .line = number, .commands = find_commands(line)};
    number += std::ranges::count(line, '\n');
    if (!next.commands.empty()) {
      next.kind = Command;
    } else if (!passages.empty() && passages.back().kind != Batch) {
      const std::optional<Text> word = first_word(line);
      if (!word) continue;
      if (!resembles_batch(*word)) next.kind = Output;
    }
    if (next.kind != Command && !passages.empty() && passages.back().kind == next.kind) {
      passages.back().text = {passages.back().text.begin(), line.end()};
    } else {
      passages.push_back(std::move(next));
    }
  }
  return passages;
}

bool starts_as_batch(Text text) {
  while (!text.empty()) {
    const Text line = take_line(text);
    if (const std::optional<Text> word = first_word(line))
      return resembles_batch(*word) || !find_commands(line).empty();
  }
  return false;
}

}  // namespace convjit
