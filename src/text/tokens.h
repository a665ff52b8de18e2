// Splits the lines of a batch file into tokens.
//
// Tokens are separated by white space, except inside a name's double quotes. One that starts with `#` drops
// the rest of its line, and one that ends with `\` is glued to the next.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "text/lines.h"

namespace convjit {

struct Token {
  std::string text;
  int64_t line = 0;  // where it starts
};

class TokenReader {
 public:
  // `text` must outlive the reader.
  explicit TokenReader(std::string_view text) : lines_(LineReader::over(text)) {}

  std::optional<Token> next();
  int64_t line() const { return lines_.number(); }

 private:
  std::optional<std::string_view> next_word();

  LineReader lines_;
  std::string_view rest_;  // of the current line
  std::optional<Token> pending_;
};

}  // namespace convjit
