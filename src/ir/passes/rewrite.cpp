#include "ir/passes/rewrite.h"

#include <utility>

#include "expr/node.h"
#include "support/overloaded.h"

namespace convjit::passes {

void for_each_operand(Stmt& statement, const std::function<void(Expr&)>& visit) {
  const auto each = [&](auto&... operands) { ((operands.defined() ? visit(operands) : void()), ...); };
  std::visit(Overloaded{[&](Let& s) { each(s.value); }, [&](Assign& s) { each(s.value); },
                        [&](Load& s) { each(s.address.offset, s.mask.predicate, s.mask.first, s.mask.end); },
                        [&](Store& s) {
                          each(s.value, s.address.offset, s.mask.predicate, s.mask.first, s.mask.end);
                        },
                        [&](For& s) { each(s.begin, s.end, s.step); }, [&](If& s) { each(s.condition); },
                        [&](Call& s) {
                          for (Expr& argument : s.arguments) each(argument);
                        },
                        [](Comment&) {}},
             statement.node);
}

Expr result_of(const Stmt& statement) {
  return std::visit(
      [](const auto& s) -> Expr {
        if constexpr (requires { s.variable; }) return s.variable;
        if constexpr (requires { s.result; }) return s.result;
        return {};
      },
      statement.node);
}

std::vector<Block*> blocks_of(Stmt& statement) {
  if (auto* loop = std::get_if<For>(&statement.node)) return {&loop->body};
  if (auto* branch = std::get_if<If>(&statement.node)) return {&branch->then, &branch->otherwise};
  return {};
}

void for_each_statement(Block& block, const std::function<void(Stmt&)>& visit) {
  for (Stmt& statement : block) {
    visit(statement);
    for (Block* inner : blocks_of(statement)) for_each_statement(*inner, visit);
  }
}

void filter_statements(Block& block, const std::function<bool(Stmt&)>& keep) {
  Block kept;
  kept.reserve(block.size());
  for (Stmt& statement : block) {
    if (!keep(statement)) continue;
    for (Block* inner : blocks_of(statement)) filter_statements(*inner, keep);
    kept.push_back(std::move(statement));
  }
  block = std::move(kept);
}

Expr raw_operation(Op op, ValueType type, std::vector<Expr> operands, std::vector<int64_t> integers) {
  return detail::finish(
      {.op = op, .type = type, .operands = std::move(operands), .integers = std::move(integers)});
}

Expr raw_sum(int64_t constant, std::vector<int64_t> coefficients, std::vector<Expr> terms, Range range,
             int64_t multiple) {
  return detail::finish({.op = Op::Sum,
                         .operands = std::move(terms),
                         .integers = std::move(coefficients),
                         .integer = constant,
                         .range = range,
                         .multiple = multiple});
}

Expr with_operands(const Expr& like, std::vector<Expr> operands) {
  return detail::finish({.op = like->op,
                         .type = like->type,
                         .operands = std::move(operands),
                         .integers = like->integers,
                         .integer = like->integer,
                         .range = like->range,
                         .multiple = like->multiple});
}

Expr Rewriter::operator()(const Expr& e) {
  if (e->op == Op::Constant) return e;
  if (const auto found = done_.find(e.get()); found != done_.end()) return found->second.to;
  Expr result = rule_(e, *this);
  replace(e, result);
  return result;
}

Expr Rewriter::descend(const Expr& e) {
  std::vector<Expr> operands = detail::changed_operands(e, *this);
  return operands.empty() ? e : with_operands(e, std::move(operands));
}

void Rewriter::replace(const Expr& from, Expr to) { done_[from.get()] = {from, std::move(to)}; }

void Rewriter::rewrite_operands(Stmt& statement) {
  for_each_operand(statement, [&](Expr& e) { e = (*this)(e); });
}

void Rewriter::rewrite(Block& block) {
  for_each_statement(block, [&](Stmt& statement) { rewrite_operands(statement); });
}

std::string temporary_name(int number) { return "t" + std::to_string(number); }

bool is_temporary(const Expr& variable) {
  const std::string& name = variable->name;
  return variable->variability == Variability::Fixed && name.size() > 1 && name[0] == 't' &&
         name.find_first_not_of("0123456789", 1) == std::string::npos;
}

}  // namespace convjit::passes
