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

size_t word_length(std::string_view text) {
  size_t length = 0;
  while (length < text.size() && leading_space(text.substr(length)) == 0) {
    const size_t closing = text[length] == '"' ? text.find('"', length + 1) : std::string_view::npos;
    length = (closing == std::string_view::npos ? length : closing) + 1;
  }
  return length;
}

}  // namespace

std::optional<std::string_view> TokenReader::next_word() {
  while (true) {
    while (const size_t space = leading_space(rest_)) rest_.remove_prefix(space);
    if (!rest_.empty() && rest_.front() != '#') break;
    const auto line = lines_.next();
    rest_ = line.value_or("");
    if (!line) return std::nullopt;
  }
  const std::string_view word = rest_.substr(0, word_length(rest_));
  rest_.remove_prefix(word.size());
  return word;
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
