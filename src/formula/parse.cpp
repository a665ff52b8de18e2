// Reads a formula by recursive descent.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>

#include "formula/text.h"
#include "support/error.h"
#include "support/words.h"

namespace convjit::formula {
namespace {

using enum Function;
using Text = std::string_view;

constexpr Scalar kCastTypes[] = {Scalar::F32,  Scalar::F16, Scalar::BF16, Scalar::E4M3,
                                 Scalar::E5M2, Scalar::S32, Scalar::S8,   Scalar::U8};
constexpr int kMostAxes = 6;

bool is_digit(char c) { return std::isdigit(static_cast<unsigned char>(c)) != 0; }
bool is_letter(char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0 || c == '_'; }

// Keeps the terms that the values need, in the order of a walk from those. Each use of a number gets a term
// of its own, so that the graph does not depend on which numbers happen to be equal.
class Ordering {
 public:
  explicit Ordering(const Graph& from) : from_(from), places_(from.terms.size(), -1) {}

  Graph run() && {
    for (const int value : from_.values) to_.values.push_back(place(value, 0));
    const auto count = std::ranges::count_if(to_.terms, is_reduction, &Term::function);
    if (count > kMaxReductions) fail_input("it has {} reductions; the limit is {}", count, kMaxReductions);
    return std::move(to_);
  }

 private:
  int place(int number, int depth) {
    Term term = from_.terms[number];
    if (places_[number] >= 0 && term.function != Number) return places_[number];
    if (depth >= kMaxTerms) fail_size();
    for (int i = 0; i < arity(term.function); i++) term.operands[i] = place(term.operands[i], depth + 1);
    if (std::ssize(to_.terms) >= kMaxTerms) fail_size();
    return places_[number] = to_.add(term);
  }

  [[noreturn]] static void fail_size() {
    fail_input("it has more than the limit of {} operations, tensors and numbers", kMaxTerms);
  }

  const Graph& from_;
  std::vector<int> places_;
  Graph to_;
};

class Parser {
 public:
  explicit Parser(Text text) : rest_(text) {}

  Graph run() && {
    if (peek() == 0 && rest_.empty()) return {};
    while (assignment()) {
    }
    do graph_.values.push_back(comparison());
    while (take(","));
    if (peek() != 0 || !rest_.empty()) fail_here("an operator, a comma or the end");
    return Ordering(graph_).run();
  }

 private:
  char peek() {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
    return rest_.empty() ? '\0' : rest_.front();
  }

  bool take(Text sign) {
    if (peek() == 0 || !rest_.starts_with(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  [[noreturn]] void fail_here(Text expected) const {
    fail_input("expected {} {}", expected, rest_.empty() ? "at its end" : "before " + quote(rest_));
  }

  void expect(Text sign) {
    if (!take(sign)) fail_here(quote(sign));
  }

  // A name or a number, or nothing.
  Text word() {
    const bool numeric = is_digit(peek()) || peek() == '.';
    size_t length = 0;
    for (; length < rest_.size(); length++) {
      const char c = rest_[length];
      const bool exponent = numeric && (c == '+' || c == '-') && std::tolower(rest_[length - 1]) == 'e';
      if (!is_letter(c) && !is_digit(c) && !(numeric && c == '.') && !exponent) break;
    }
    const Text found = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return found;
  }

  static std::optional<int64_t> tensor_number(Text name) {
    return name.size() > 1 && name[0] == 't' ? to_integer(name.substr(1)) : std::nullopt;
  }

  bool assignment() {
    const Text start = rest_;
    const Text name = is_letter(peek()) ? word() : Text();
    if (name.empty() || take("==") || !take("=")) {
      rest_ = start;
      return false;
    }
    if (name == "x" || name == "inf" || tensor_number(name))
      fail_input("{} cannot be assigned to", quote(name));
    const int value = comparison();
    names_[name] = value;
    expect(";");
    return true;
  }

  int add(const Term& term) {
    const auto same = std::ranges::find_if(graph_.terms, [&](const Term& other) {
      return other == term && std::signbit(other.number) == std::signbit(term.number);
    });
    return same == graph_.terms.end() ? graph_.add(term) : static_cast<int>(same - graph_.terms.begin());
  }

  int comparison() {
    const int left = sum();
    if (take(">=")) return add({LessEqual, {sum(), left}});
    if (take(">")) return add({Less, {sum(), left}});
    for (const Function function : {LessEqual, Less, Equal, NotEqual}) {
      if (take(name(function))) return add({function, {left, sum()}});
    }
    return left;
  }

  // Operands joined from the left by either of two operators.
  int chain(Function one, Function other, int (Parser::*operand)()) {
    int value = (this->*operand)();
    for (bool first = false; (first = take(name(one))) || take(name(other));)
      value = add({first ? one : other, {value, (this->*operand)()}});
    return value;
  }

  int sum() { return chain(Add, Sub, &Parser::product); }
  int product() { return chain(Mul, Div, &Parser::factor); }

  int factor() {
    if (++depth_ > 2 * kMaxTerms) fail_input("it nests deeper than the limit of {}", 2 * kMaxTerms);
    const int value = take("-") ? negated(factor()) : primary();
    depth_--;
    return value;
  }

  int negated(int value) {
    const Term term = graph_.terms[value];
    return add(term.function == Number ? Term{.function = Number, .number = -term.number}
                                       : Term{Neg, {value}});
  }

  int primary() {
    if (take("(")) {
      const int value = comparison();
      expect(")");
      return value;
    }
    const Text text = word();
    if (text.empty()) fail_here("a value");
    if (!is_letter(text[0]) || text == "inf") {
      const std::optional<double> number = to_real(text);
      if (!number) fail_input("{} is not a number", quote(text));
      return add({.function = Number, .number = *number});
    }
    if (take("(")) return call(text);
    if (text == "x") return add({});
    if (const std::optional<int64_t> number = tensor_number(text)) {
      if (*number >= kMaxTensors) fail_input("it uses {}; the limit is {} tensors", quote(text), kMaxTensors);
      return add({.function = Tensor, .tensor = static_cast<int>(*number)});
    }
    if (!names_.contains(text))
      fail_input("{} is not x, a tensor such as t0, or an earlier name", quote(text));
    return names_.at(text);
  }

  static Term term_named(Text text) {
    std::vector<Text> known;
    for (auto function = Abs; function <= Where;
         function = static_cast<Function>(static_cast<int>(function) + 1)) {
      if (function == Cast || !is_letter(name(function)[0])) continue;
      if (name(function) == text) return {function};
      known.push_back(name(function));
    }
    for (const Scalar type : kCastTypes) {
      if (convjit::name(type) == text) return {.function = Cast, .type = type};
      known.push_back(convjit::name(type));
    }
    fail_input("there is no function {}{}", quote(text), suggestion(text, known));
  }

  int call(Text text) {
    Term term = term_named(text);
    for (int i = 0; i < arity(term.function); i++) {
      if (i > 0 && !take(",")) fail_input("{} takes {} values", text, arity(term.function));
      term.operands[i] = comparison();
    }
    if (term.function == Pow) term.number = exponent();
    while (is_reduction(term.function) && take(",")) read_axis(term);
    if (is_reduction(term.function) && term.axes == 0)
      fail_input("{0} needs its axes, as in {0}(x,2,3)", text);
    expect(")");
    return add(term);
  }

  double exponent() {
    expect(",");
    const int value = comparison();
    const Term& term = graph_.terms[value];
    if (term.function != Number || !std::isfinite(term.number))
      fail_input("the exponent of pow must be a finite number");
    return term.number;
  }

  void read_axis(Term& term) {
    if (take("groups")) {
      expect("=");
      term.groups = to_integer(word()).value_or(0);
      if (term.groups < 1)
        fail_input("the groups of {} must be a positive whole number", name(term.function));
      return;
    }
    const int64_t axis = to_integer(word()).value_or(kMostAxes);
    if (axis >= kMostAxes || term.reduces(static_cast<int>(axis)))
      fail_input("the axes of {} must be different numbers from 0 to {}", name(term.function), kMostAxes - 1);
    term.axes |= 1U << axis;
  }

  Text rest_;
  int depth_ = 0;
  Graph graph_;
  std::map<Text, int> names_;
};

}  // namespace

Graph parse(Text text) {
  if (text.size() > kMaxTextBytes) fail_input("it has {} bytes; the limit is {}", text.size(), kMaxTextBytes);
  return Parser(text).run();
}

}  // namespace convjit::formula
