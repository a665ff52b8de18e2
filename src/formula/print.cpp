// Writes a formula with a name for each term that is used twice, and no needless parentheses.
#include "formula/text.h"
#include "support/text.h"

namespace convjit::formula {
namespace {

using enum Function;

enum Binding : uint8_t { kComparison, kSum, kProduct, kFactor };

Binding binding_of(Function function) {
  if (function == Add || function == Sub) return kSum;
  if (function == Mul || function == Div) return kProduct;
  return function >= Less && function <= NotEqual ? kComparison : kFactor;
}

struct Written {
  std::string text;
  Binding binding = kFactor;

  std::string within(int least) const { return binding >= least ? text : "(" + text + ")"; }
};

Written write(const Term& term, const std::vector<Written>& earlier) {
  const auto operand = [&](int i) -> const Written& { return earlier[term.operands[i]]; };
  const std::string_view sign = term.function == Cast ? convjit::name(term.type) : name(term.function);
  if (term.function == Element) return {"x"};
  if (term.function == Tensor) return {format("t{}", term.tensor)};
  if (arity(term.function) == 0) return {format("{}", term.number)};
  if (term.function == Neg) return {"-" + operand(0).within(kFactor)};
  if (const Binding binding = binding_of(term.function); binding != kFactor) {
    return {format("{}{}{}", operand(0).within(binding == kComparison ? kSum : binding), sign,
                   operand(1).within(binding + 1)),
            binding};
  }
  std::string arguments = join(term.inputs(), ",", [&](int input) { return earlier[input].text; });
  if (term.function == Pow) arguments += format(",{}", term.number);
  for (int axis = 0; term.axes >> axis != 0; axis++)
    arguments += term.reduces(axis) ? format(",{}", axis) : "";
  if (term.groups != 0) arguments += format(",groups={}", term.groups);
  return {format("{}({})", sign, arguments)};
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::vector<int> uses(graph.terms.size());
  for (const Term& term : graph.terms) {
    for (const int operand : term.inputs()) uses[operand]++;
  }
  for (const int value : graph.values) uses[value]++;
  std::string text;
  std::vector<Written> written;
  int names = 0;
  for (const Term& term : graph.terms) {
    Written one = write(term, written);
    if (uses[written.size()] > 1 && arity(term.function) > 0) {
      text += format("v{}={};", names, one.text);
      one = {format("v{}", names++)};
    }
    written.push_back(std::move(one));
  }
  return text + join(graph.values, ",", [&](int value) { return written[value].text; });
}

}  // namespace convjit::formula
