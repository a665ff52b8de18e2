// Makes the output of hoist_and_share() fit to read, and shorter to interpret and print. A temporary
// moves only within one run of Lets and the statement that ends it, so no assignment lies in between.
#include "ir/passes.h"
#include "ir/passes/rewrite.h"

namespace convjit::passes {
namespace {

class Uses {
 public:
  explicit Uses(Block& body) { count(body); }

  bool is_only_used_at_once(const Expr& variable) const {
    const auto found = temporaries_.find(variable.get());
    return found != temporaries_.end() && found->second.uses == 1 && !found->second.used_later;
  }

 private:
  struct Temporary {
    int run = 0;
    int uses = 0;
    bool used_later = false;
  };

  void count(Block& block) {
    for (Stmt& statement : block) {
      for_each_operand(statement, [&](Expr& e) { count(e); });
      const auto* let = std::get_if<Let>(&statement.node);
      if (!let) run_++;
      if (let && is_temporary(let->variable)) temporaries_[let->variable.get()] = {.run = run_};
      for (Block* inner : blocks_of(statement)) {
        count(*inner);
        run_++;
      }
    }
  }

  // Expressions are shallow trees by now.
  void count(const Expr& e) {
    for (const Expr& operand : e->operands) count(operand);
    if (e->op != Op::Variable) return;
    if (const auto found = temporaries_.find(e.get()); found != temporaries_.end()) {
      found->second.uses++;
      found->second.used_later |= found->second.run != run_;
    }
  }

  std::unordered_map<const Node*, Temporary> temporaries_;
  int run_ = 0;
};

// (a + b) + c is a + b + c, which back ends add from left to right.
Expr flatten(const Expr& e) {
  if (e->op != Op::Sum || e->operands[0]->op != Op::Sum || e->integers[0] != 1) return e;
  const Expr& first = e->operands[0];
  std::vector<int64_t> coefficients = first->integers;
  std::vector<Expr> terms = first->operands;
  coefficients.insert(coefficients.end(), e->integers.begin() + 1, e->integers.end());
  terms.insert(terms.end(), e->operands.begin() + 1, e->operands.end());
  return raw_sum(first->integer + e->integer, std::move(coefficients), std::move(terms), e->range,
                 e->multiple);
}

}  // namespace

void inline_temporaries(Kernel& kernel) {
  const Uses uses(kernel.body);
  Rewriter rewriter([](const Expr& e, Rewriter& self) { return flatten(self.descend(e)); });
  filter_statements(kernel.body, [&](Stmt& statement) {
    rewriter.rewrite_operands(statement);
    const auto* let = std::get_if<Let>(&statement.node);
    if (!let || !uses.is_only_used_at_once(let->variable)) return true;
    rewriter.replace(let->variable, let->value);
    return false;
  });
}

}  // namespace convjit::passes
