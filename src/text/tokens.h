// Splits the lines of a batch file into tokens.
//
// Tokens are separated by white space, except inside a name's double quotes. One that starts with `#` drops
// the rest of its line, and one that ends with `\` is glued to the next.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/lines.h"

namespace convjit {

struct Token {
  std::string text;
  int64_t line = 0;  // where it starts
};

// "layers.txt:3", or "line 3" for text that has no file.
std::string place(const std::string& file, int64_t line);

// The words of one line, up to a comment. White space between two of `quotes` does not end a word.
std::vector<std::string_view> words_of_line(std::string_view line, std::string_view quotes);

// `text` without the pairs of quotation marks around all of it.
std::string_view unquoted(std::string_view text);

// Word processors and web pages turn two hyphens into such a dash.
inline bool has_typographic_dash(std::string_view word) {
  return word.starts_with("\u2013") || word.starts_with("\u2014");
}

class TokenReader {
 public:
  // `text` must outlive the reader. It follows `lines_before` lines of its file.
  TokenReader(std::string_view text, int64_t lines_before)
      : lines_(LineReader::over(text)), lines_before_(lines_before) {}

  std::optional<Token> next();
  int64_t line() const { return lines_before_ + lines_.number(); }

 private:
  std::optional<std::string_view> next_word();

  LineReader lines_;
  int64_t lines_before_;
  std::string_view rest_;  // of the current line
  std::optional<Token> pending_;
};

}  // namespace convjit
