// A statement is needed if it has an effect, sets a variable that a needed statement reads, or holds a
// needed statement. A counter that only feeds itself is therefore dead.
#include <unordered_set>

#include "ir/passes.h"
#include "ir/passes/rewrite.h"

namespace convjit::passes {
namespace {

bool has_effects(const Stmt& statement) {
  if (const auto* call = std::get_if<Call>(&statement.node))
    return record(call->instruction).effects == Effects::Some;
  return std::holds_alternative<Store>(statement.node);
}

class Liveness {
 public:
  explicit Liveness(Block& body) {
    // Going backwards meets uses before definitions, except where a loop carries a mutable variable.
    for (size_t before = SIZE_MAX; before != needed_.size();) {
      before = needed_.size();
      mark(body);
    }
  }

  bool is_needed(const Stmt& statement) const { return needed_.contains(&statement); }

 private:
  bool mark(Block& block) {
    bool any = false;
    for (auto at = block.rbegin(); at != block.rend(); ++at) any |= mark(*at);
    return any;
  }

  bool mark(Stmt& statement) {
    bool needed = false;
    for (Block* inner : blocks_of(statement)) needed |= mark(*inner);
    if (is_needed(statement)) return true;
    const Expr result = result_of(statement);
    if (!needed && !has_effects(statement) && !live_.contains(result.get())) return false;
    needed_.insert(&statement);
    if (result.defined()) mark(result);
    for_each_operand(statement, [&](Expr& e) { mark(e); });
    return true;
  }

  void mark(const Expr& e) {
    if (e->variability == Variability::Size || !live_.insert(e.get()).second) return;
    for (const Expr& operand : e->operands) mark(operand);
  }

  std::unordered_set<const Stmt*> needed_;
  std::unordered_set<const Node*> live_;
};

}  // namespace

void remove_dead_code(Kernel& kernel) {
  const Liveness liveness(kernel.body);
  filter_statements(kernel.body, [&](Stmt& statement) {
    return liveness.is_needed(statement) || std::holds_alternative<Comment>(statement.node);
  });
}

}  // namespace convjit::passes
