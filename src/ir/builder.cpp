#include "ir/builder.h"

#include <numeric>
#include <utility>

namespace convjit {

Expr Builder::let(std::string name, const Expr& value) {
  if (value->operands.empty() && value->variability != Variability::Mutable) return value;
  Expr result = value->type.scalar == Scalar::Index
                    ? index_variable(std::move(name), value->range, value->multiple)
                    : variable(std::move(name), value->type);
  add({Let{result, value}});
  return result;
}

Expr Builder::mutable_variable(std::string name, const Expr& value) {
  Expr result = variable(std::move(name), value->type, Variability::Mutable);
  add({Let{result, value}});
  return result;
}

void Builder::assign(const Expr& variable, const Expr& value) { add({Assign{variable, value}}); }

Expr Builder::load(std::string name, ValueType type, Address address, Mask mask) {
  if (is_false(mask.predicate)) return constant(type, 0);
  Expr result = variable(std::move(name), type);
  add({Load{result, std::move(address), std::move(mask)}});
  return result;
}

void Builder::store(const Expr& value, Address address, Mask mask) {
  if (!is_false(mask.predicate)) add({Store{value, std::move(address), std::move(mask)}});
}

void Builder::call(const Instruction& instruction, std::vector<Expr> arguments, const Expr& result) {
  add({Call{instruction, result, std::move(arguments)}});
}

void Builder::comment(std::string text) { add({Comment{std::move(text)}}); }

void Builder::add(Stmt statement) { block_.push_back(std::move(statement)); }

void Builder::loop(std::string name, const Expr& begin, const Expr& end, const LoopBody& body,
                   const Expr& step) {
  if (is_false(begin < end)) return;
  if (is_true(end <= begin + step)) {
    when(begin < end, [&] { body(begin); });
    return;
  }
  const Range range{begin->range.min, end->range.max == kUnbounded ? kUnbounded : end->range.max - 1};
  const Expr counter = index_variable(std::move(name), range, std::gcd(begin->multiple, step->multiple));
  Block statements = nested([&] { body(counter); });
  if (!statements.empty()) add({For{counter, begin, end, step, std::move(statements)}});
}

void Builder::when(const Expr& condition, const Body& then, const Body& otherwise) {
  if (is_true(condition)) {
    then();
  } else if (is_false(condition)) {
    if (otherwise) otherwise();
  } else {
    If branch{condition, nested(then), otherwise ? nested(otherwise) : Block{}};
    if (!branch.then.empty() || !branch.otherwise.empty()) add({std::move(branch)});
  }
}

Block Builder::nested(const Body& body) {
  Block outer = std::exchange(block_, {});
  body();
  return std::exchange(block_, std::move(outer));
}

}  // namespace convjit
