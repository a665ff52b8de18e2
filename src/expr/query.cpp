// Questions about expressions, and substitution. Expressions are graphs, so walks remember where they were.
#include <algorithm>
#include <memory_resource>
#include <unordered_set>

#include "expr/node.h"

namespace convjit {
namespace {

// Most walks remember so little that they need no heap.
class SmallArena final : public std::pmr::monotonic_buffer_resource {
 public:
  // NOLINTNEXTLINE(*-member-init): the room is written before it is read
  SmallArena() : monotonic_buffer_resource(room_, sizeof room_) {}

 private:
  std::byte room_[2048];
};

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
    if (operands.empty()) return done_[e.get()] = e;
    return done_[e.get()] = rebuild(e, std::move(operands));
  }

 private:
  const ExprMap<Expr>& values_;
  uint64_t wanted_ = 0;
  SmallArena arena_;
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

// An Index expression as a sum, without its constant.
struct Linear {
  explicit Linear(const Expr& e)
      : terms(is_sum(e) ? e->operands : std::span(&e, 1)),
        coefficients(is_sum(e) ? e->integers : std::span(&kOne, 1)) {}

  static bool is_sum(const Expr& e) { return e->op == Op::Sum || e->op == Op::Constant; }

  static constexpr int64_t kOne = 1;
  std::span<const Expr> terms;
  std::span<const int64_t> coefficients;
};

void visit_variables(const Expr& e, const std::function<void(const Expr&)>& visit,
                     std::pmr::unordered_set<const Node*>& seen) {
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
  SmallArena arena;
  std::pmr::unordered_set<const Node*> seen(&arena);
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

bool differ_by_constant(const Expr& a, const Expr& b) {
  const Linear x(a);
  const Linear y(b);
  if (x.terms.size() != y.terms.size()) return false;
  // Variables of one name have one hash, so their order is not canonical.
  for (size_t i = 0; i < x.terms.size(); i++) {
    const size_t at = std::ranges::find(y.terms, x.terms[i]) - y.terms.begin();
    if (at == y.terms.size() || x.coefficients[i] != y.coefficients[at]) return false;
  }
  return true;
}

}  // namespace convjit
