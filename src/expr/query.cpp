// Questions about expressions, and substitution. Expressions are graphs, so walks remember where they were.
#include <algorithm>
#include <array>
#include <memory_resource>
#include <unordered_set>

#include "expr/node.h"

namespace convjit {
namespace {

class Substitution {
 public:
  explicit Substitution(const ExprMap<Expr>& values) : values_(values) {
    for (const auto& [variable, value] : values) wanted_ |= variable->variables;
  }

  Expr operator()(const Expr& e) {
    if ((e->variables & wanted_) == 0) return e;
    if (e->operands.empty()) {
      const auto found = e->op == Op::Variable ? values_.find(e) : values_.end();
      return found == values_.end() ? e : found->second;
    }
    if (const auto found = done_.find(e.get()); found != done_.end()) return found->second;
    std::vector<Expr> operands = detail::changed_operands(e, *this);
    return done_[e.get()] = operands.empty() ? e : rebuild(e, std::move(operands));
  }

 private:
  const ExprMap<Expr>& values_;
  uint64_t wanted_ = 0;
  std::array<std::byte, 2048> room_;  // NOLINT(*-member-init): enough for most, and written before it is read
  std::pmr::monotonic_buffer_resource arena_{room_.data(), room_.size()};
  std::pmr::unordered_map<const Node*, Expr> done_{&arena_};
};

class Search {
 public:
  explicit Search(const Expr& variable) : variable_(variable.get()) {}

  bool finds(const Expr& e) {
    if (e.get() == variable_) return true;
    if ((e->variables & variable_->variables) == 0) return false;
    // Most searches end before remembering would pay.
    if (++visits_ > 64 && !seen_.insert(e.get()).second) return false;
    return std::ranges::any_of(e->operands, [&](const Expr& operand) { return finds(operand); });
  }

 private:
  const Node* variable_;
  int visits_ = 0;
  std::unordered_set<const Node*> seen_;
};

void visit_variables(const Expr& e, const std::function<void(const Expr&)>& visit,
                     std::unordered_set<const Node*>& seen) {
  if (e->op == Op::Variable) visit(e);
  for (const Expr& operand : e->operands) {
    if (operand->operands.empty() || seen.insert(operand.get()).second) visit_variables(operand, visit, seen);
  }
}

}  // namespace

std::optional<int64_t> as_constant(const Expr& e) {
  if (e->op != Op::Constant || is_float(e->type.scalar)) return std::nullopt;
  return e->integer;
}

bool is_true(const Expr& e) { return e->op == Op::Constant && e->integer != 0; }
bool is_false(const Expr& e) { return e->op == Op::Constant && e->integer == 0; }
bool is_multiple(const Expr& index, int64_t divisor) { return index->multiple % divisor == 0; }

bool uses(const Expr& e, const Expr& variable) {
  if (e->variability < variable->variability) return false;
  return Search(variable).finds(e);
}

void for_each_variable(const Expr& e, const std::function<void(const Expr&)>& visit) {
  std::unordered_set<const Node*> seen;
  visit_variables(e, visit, seen);
}

Expr substitute(const Expr& e, const ExprMap<Expr>& values) { return Substitution(values)(e); }

std::optional<int64_t> coefficient(const Expr& index, const Expr& variable) {
  if (index == variable) return 1;
  if (index->op != Op::Sum) return uses(index, variable) ? std::nullopt : std::optional<int64_t>(0);
  int64_t found = 0;
  for (size_t i = 0; i < index->operands.size(); i++) {
    if (index->operands[i] == variable) {
      found = index->integers[i];
    } else if (uses(index->operands[i], variable)) {
      return std::nullopt;
    }
  }
  return found;
}

int64_t constant_term(const Expr& index) {
  return index->op == Op::Sum || index->op == Op::Constant ? index->integer : 0;
}

}  // namespace convjit
