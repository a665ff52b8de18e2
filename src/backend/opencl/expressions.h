// Expressions as OpenCL C, one lane at a time.
//
// A variable is held in the units in which it was made: 16 loaded bytes of bf16 are a uint4. Shuffles and
// bitcasts print nothing; a reader asks for lanes or for words, and gets the units themselves where they fit.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "backend/opencl/text.h"

namespace convjit::opencl {

// A scalar, a vector, or an array where OpenCL has no such vector.
struct Held {
  std::string name;
  std::string_view unit;
  int unit_bytes = 0;
  int count = 1;

  bool is_array() const;
  std::string at(int index) const;
  std::string declaration() const;
  std::string initialiser(const std::vector<std::string>& units) const;
};

// Results bind as tightly as a cast does.
class ExpressionPrinter {
 public:
  ExpressionPrinter(Text& text, const Kernel& kernel);

  // Names a variable, held as its lanes or as unsigned words.
  const Held& declare(const Expr& variable, int word_bytes = 0);
  // Makes later uses of a variable read as `text`.
  void rename(const Expr& variable, std::string text) {
    variables_.at(variable.get()).name = std::move(text);
  }
  const Held& held(const Expr& variable) const;
  // Makes the variable stand for `value`, if that only rearranges variables that never change.
  bool try_alias(const Expr& variable, const Expr& value);

  std::string lane(const Expr& e, int index = 0);
  std::vector<std::string> lanes(const Expr& e);
  std::string signed_index(const Expr& e);
  // Prints all of `e` as a vector of unsigned words.
  std::string words(const Expr& e, int word_bytes);
  // A pointer to bytes.
  std::string address(int pointer, const Expr& offset);

  const std::vector<std::string>& pointers() const { return pointers_; }
  const std::string& shared() const { return shared_; }

 private:
  struct Byte {
    const Expr* source = nullptr;  // neither a shuffle, a bitcast nor an alias
    int offset = 0;
  };

  Byte trace(const Expr& e, int offset) const;
  int size_of(Scalar scalar) const;
  // A word of 4 bytes, if each of its halves is one of another such word.
  std::optional<std::string> joined_halves(const Expr& e, int index);
  std::string word(const Expr& e, int word_bytes, int index);
  std::string literal(const Expr& e) const;
  std::string sum(const Expr& e, int64_t constant);
  std::string operation(const Expr& e, int index);

  Text& text_;
  int index_bits_;
  std::vector<std::string> pointers_;
  std::string shared_;
  std::unordered_map<const Node*, Held> variables_;
  std::unordered_map<const Node*, Expr> aliases_;
};

// Removes an expression's outermost parentheses.
std::string bare(const std::string& expression);

}  // namespace convjit::opencl
