// Strength reduction. A product of a loop's counter and a stride becomes a variable that each turn adds to:
//
//   for k:                               mutable at = first*pitch
//     load [(first + k)*pitch]           for k:
//                                          load [at];  at = at + pitch
#include <unordered_set>

#include "ir/passes.h"
#include "ir/passes/rewrite.h"

namespace convjit::passes {
namespace {

constexpr size_t kMostStepped = 8;  // in one loop, since each takes a register for all of it

// Returns the statements that must come before the loop.
Block step_products(For& loop) {
  std::unordered_set<const Node*> defined_inside;
  for_each_statement(loop.body, [&](Stmt& statement) {
    const auto* inner = std::get_if<For>(&statement.node);
    defined_inside.insert(inner != nullptr ? inner->variable.get() : result_of(statement).get());
  });
  const auto is_steady = [&](const Expr& e) {
    bool steady = true;
    for_each_variable(e, [&](const Expr& v) { steady = steady && !defined_inside.contains(v.get()); });
    return steady;
  };
  Block before;
  Block top;
  Block bottom;
  ExprMap<Expr> stepped;
  Rewriter rewriter([&](const Expr& e, Rewriter& self) {
    if (e->op != Op::Mul || e->type.scalar != Scalar::Index || !is_steady(e)) return self.descend(e);
    if (const auto found = stepped.find(e); found != stepped.end()) return found->second;
    for (size_t i = 0; i < 2 && stepped.size() < kMostStepped; i++) {
      const Expr& stride = e->operands[1 - i];
      const int64_t factor = coefficient(e->operands[i], loop.variable).value_or(0);
      if (factor == 0 || uses(stride, loop.variable)) continue;
      const Expr next = index_variable("next", {}, 1, Variability::Mutable);
      const Expr present = index_variable("at", e->range, e->multiple);
      before.push_back({Let{next, substitute(e, {{loop.variable, loop.begin}})}});
      top.push_back({Let{present, next}});
      bottom.push_back({Assign{next, present + stride * loop.step * factor}});
      return stepped[e] = present;
    }
    return self.descend(e);
  });
  if (!is_steady(loop.step)) return {};
  rewriter.rewrite(loop.body);
  loop.body.insert(loop.body.begin(), top.begin(), top.end());
  loop.body.insert(loop.body.end(), bottom.begin(), bottom.end());
  return before;
}

bool has_loop(Block& block) {
  bool found = false;
  for_each_statement(block, [&](Stmt& one) { found = found || std::holds_alternative<For>(one.node); });
  return found;
}

// Only innermost loops turn often enough to repay the registers.
void step_in(Block& block) {
  Block done;
  for (Stmt& statement : block) {
    auto* loop = std::get_if<For>(&statement.node);
    if (loop != nullptr && !has_loop(loop->body)) {
      std::ranges::move(step_products(*loop), std::back_inserter(done));
    } else {
      for (Block* inner : blocks_of(statement)) step_in(*inner);
    }
    done.push_back(std::move(statement));
  }
  block = std::move(done);
}

}  // namespace

void step_indices(Kernel& kernel) {
  if (kernel.steps_indices) step_in(kernel.body);
}

}  // namespace convjit::passes
