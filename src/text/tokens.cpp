#include "text/tokens.h"

#include <utility>

#include "support/error.h"
#include "support/words.h"
#include "text/batch.h"

namespace convjit {
namespace {

// The length of the white space that starts `text`. Text copied from a web page has no-break spaces.
size_t leading_space(std::string_view text) {
  if (text.starts_with("\u00A0")) return 2;
  return !text.empty() && std::string_view(" \t\v\f").find(text.front()) != std::string_view::npos ? 1 : 0;
}

// Takes the first word off `rest`. It is empty at the end of the line or at a comment.
std::string_view take_word(std::string_view& rest, std::string_view quotes) {
  while (const size_t space = leading_space(rest)) rest.remove_prefix(space);
  if (rest.starts_with('#')) return {};
  size_t length = 0;
  while (length < rest.size() && leading_space(rest.substr(length)) == 0) {
    const bool opens = quotes.find(rest[length]) != std::string_view::npos;
    const size_t closing = opens ? rest.find(rest[length], length + 1) : std::string_view::npos;
    length = (closing == std::string_view::npos ? length : closing) + 1;
  }
  return std::exchange(rest, rest.substr(length)).substr(0, length);
}

}  // namespace

std::string place(const std::string& file, int64_t line) {
  return file.empty() ? format("line {}", line) : format("{}:{}", file, line);
}

std::vector<std::string_view> words_of_line(std::string_view line, std::string_view quotes) {
  std::vector<std::string_view> words;
  for (auto word = take_word(line, quotes); !word.empty(); word = take_word(line, quotes))
    words.push_back(word);
  return words;
}

std::string_view unquoted(std::string_view text) {
  while (text.size() >= 2 && (text.front() == '"' || text.front() == '\'') &&
         text.find(text.front(), 1) == text.size() - 1) {
    text = text.substr(1, text.size() - 2);
  }
  return text;
}

std::optional<std::string_view> TokenReader::next_word() {
  while (true) {
    if (const std::string_view word = take_word(rest_, "\""); !word.empty()) return word;
    const auto line = lines_.next();
    rest_ = line.value_or("");
    if (!line) return std::nullopt;
  }
}

std::optional<Token> TokenReader::next() {
  // A token is held back until the next word is known, since a lone `\` glues its two neighbours.
  while (const auto word = next_word()) {
    const bool glued = pending_ && (pending_->text.ends_with('\\') || *word == "\\");
    std::optional<Token> complete;
    if (!glued) complete = std::exchange(pending_, Token{.line = line()});
    if (pending_->text.ends_with('\\')) pending_->text.pop_back();
    pending_->text += *word;
    if (std::ssize(pending_->text) > kMaxTokenBytes) {
      fail_input("{} is longer than the limit of {} bytes", quote(pending_->text), kMaxTokenBytes);
    }
    if (complete) return complete;
  }
  if (pending_ && pending_->text.ends_with('\\')) pending_->text.pop_back();
  if (pending_ && pending_->text.empty()) pending_.reset();
  return std::exchange(pending_, std::nullopt);
}

}  // namespace convjit
