// What the passes share: walks over statements, and rewriting expressions without simplifying them.
#pragma once

#include <functional>
#include <memory_resource>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/statement.h"

namespace convjit::passes {

// The expressions that a statement itself reads; not those of its blocks, nor the variable that it sets.
void for_each_operand(Stmt& statement, const std::function<void(Expr&)>& visit);
// The variable that a statement defines or updates, or an undefined Expr.
Expr result_of(const Stmt& statement);
std::vector<Block*> blocks_of(Stmt& statement);
// In program order, each statement before those of its blocks.
void for_each_statement(Block& block, const std::function<void(Stmt&)>& visit);
// Visits like for_each_statement(), and removes the statements for which `keep` returns false.
void filter_statements(Block& block, const std::function<bool(Stmt&)>& keep);

Expr raw_operation(Op op, ValueType type, std::vector<Expr> operands, std::vector<int64_t> integers = {});
Expr raw_sum(int64_t constant, std::vector<int64_t> coefficients, std::vector<Expr> terms, Range range = {},
             int64_t multiple = 1);
// `like` with operands of the same values.
Expr with_operands(const Expr& like, std::vector<Expr> operands);

// Applies a rule once to each node of a graph of expressions.
class Rewriter {
 public:
  using Rule = std::function<Expr(const Expr&, Rewriter&)>;
  explicit Rewriter(Rule rule) : rule_(std::move(rule)) {}

  Expr operator()(const Expr& e);
  // `e` with its operands rewritten.
  Expr descend(const Expr& e);
  // Makes all later rewriting turn `from` into `to`.
  void replace(const Expr& from, Expr to);
  void rewrite_operands(Stmt& statement);
  void rewrite(Block& block);

 private:
  struct Done {
    Expr from;  // held so that its address is not used again
    Expr to;
  };
  Rule rule_;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<const Node*, Done> done_{&arena_};
};

// The variables that hoist_and_share() invents.
std::string temporary_name(int number);
bool is_temporary(const Expr& variable);

}  // namespace convjit::passes
