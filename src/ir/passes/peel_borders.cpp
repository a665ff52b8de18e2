// Gives a loop's body a second copy without masks, for the turns in which all of them would pass:
//
//   for w:                                       for w:
//     load [4*w - 1] if within(4*w - 1, width)     if 0 <= 4*w - 1 and 4*w + 4 < width:
//     ...                                            the loads, unmasked
//     load [4*w + 4] if within(4*w + 4, width)     else:
//                                                    the loads as they were
//
// Bounds that differ by a constant need only the tightest. The innermost loop that changes enough masks is
// chosen, so no statement is copied twice. Threads in lock step would run both copies, so this is only for
// blocks of one thread.
#include <algorithm>
#include <unordered_set>

#include "ir/passes.h"
#include "ir/passes/rewrite.h"

namespace convjit::passes {
namespace {

using Variables = std::unordered_set<const Node*>;

// Building a lane mask and using it costs about as much as this many predicates.
constexpr int kLaneMaskCost = 4;

bool uses_any(const Expr& e, const Variables& variables) {
  bool found = false;
  for_each_variable(e, [&](const Expr& variable) { found = found || variables.contains(variable.get()); });
  return found;
}

Mask* mask_of(Stmt& statement, int& lanes) {
  if (auto* load = std::get_if<Load>(&statement.node)) {
    lanes = load->variable->type.lanes;
    return &load->mask;
  }
  auto* store = std::get_if<Store>(&statement.node);
  if (store != nullptr) lanes = store->value->type.lanes;
  return store != nullptr ? &store->mask : nullptr;
}

// The turns of one loop in which the masks that are known at the top of its body all pass.
class Interior {
 public:
  // `changing` are new in each turn; `later` are defined after the place of the test.
  Interior(const Variables& changing, const Variables& later) : changing_(changing), later_(later) {}

  void unmask(Stmt& statement) {
    int lanes = 1;
    Mask* mask = mask_of(statement, lanes);
    if (mask == nullptr) return;
    mask->predicate = remainder(mask->predicate);
    if (mask->first.defined() && assume({0 - mask->first}, kLaneMaskCost)) mask->first = {};
    if (mask->end.defined() && assume({mask->end - lanes}, kLaneMaskCost)) mask->end = {};
  }

  bool pays() const {
    const auto changes = [&](const Expr& bound) { return uses_any(bound, changing_); };
    return saved_ > std::ranges::count_if(bounds_, changes);
  }

  Expr condition() const {
    Expr all = boolean(true);
    for (const Expr& bound : bounds_) all = all & (0 <= bound);
    return all;
  }

 private:
  Expr remainder(const Expr& test) {
    if (test->op == Op::And) {
      const Expr first = remainder(test->operands[0]);
      return first & remainder(test->operands[1]);
    }
    if (test->op != Op::Within) return test;
    const Expr& index = test->operands[0];
    // Accesses share a test, so only its first use costs.
    return assume({index, test->operands[1] - 1 - index}, tests_.insert(test).second ? 1 : 0) ? boolean(true)
                                                                                              : test;
  }

  // Requires that none of `bounds` is negative, if that can be tested in time and can be true.
  bool assume(const std::vector<Expr>& bounds, int saving) {
    for (const Expr& bound : bounds) {
      if (bound->range.max < 0 || bound->variability == Variability::Mutable || uses_any(bound, later_))
        return false;
    }
    for (const Expr& bound : bounds) {
      if (bound->range.min >= 0) continue;
      const auto like =
          std::ranges::find_if(bounds_, [&](const Expr& b) { return differ_by_constant(b, bound); });
      if (like == bounds_.end()) {
        bounds_.push_back(bound);
      } else {
        *like = min(*like, bound);
      }
    }
    if (uses_any(bounds.back(), changing_)) saved_ += saving;
    return true;
  }

  const Variables& changing_;
  const Variables& later_;
  std::vector<Expr> bounds_;
  std::unordered_set<Expr, ExprHash> tests_;
  int saved_ = 0;
};

// A variable is defined once, so a copy of a block needs its own.
void renew_variables(Block& block, const Variables& defined) {
  Rewriter rewriter([&](const Expr& e, Rewriter& self) {
    return defined.contains(e.get()) ? Expr(std::make_shared<const Node>(*e.get())) : self.descend(e);
  });
  for_each_statement(block, [&](Stmt& statement) {
    rewriter.rewrite_operands(statement);
    std::visit(
        [&](auto& s) {
          if constexpr (requires { s.variable; }) s.variable = rewriter(s.variable);
          if constexpr (requires { s.result; }) {
            if (s.result.defined()) s.result = rewriter(s.result);
          }
        },
        statement.node);
  });
}

bool peel(Block& body, const Expr& counter);

bool peel_inner_loops(Block& block) {
  bool peeled = false;
  for (Stmt& statement : block) {
    if (auto* loop = std::get_if<For>(&statement.node)) {
      peeled = peel(loop->body, loop->variable) || peeled;
    } else {
      for (Block* inner : blocks_of(statement)) peeled = peel_inner_loops(*inner) || peeled;
    }
  }
  return peeled;
}

bool peel(Block& body, const Expr& counter) {
  if (peel_inner_loops(body)) return true;

  // Indices named at the top, such as the digits of the counter, stay ahead of the test.
  Variables changing = {counter.get()};
  auto start = body.begin();
  for (; start != body.end(); ++start) {
    const auto* let = std::get_if<Let>(&start->node);
    if (let == nullptr || let->variable->type.scalar != Scalar::Index) break;
    changing.insert(let->variable.get());
  }
  Block inside(start, body.end());
  Variables later;
  bool defines_by_call = false;
  for_each_statement(inside, [&](Stmt& statement) {
    const Expr result = result_of(statement);
    if (!result.defined() || std::holds_alternative<Assign>(statement.node)) return;
    const bool by_call = std::holds_alternative<Call>(statement.node);
    if (by_call && result->variability == Variability::Mutable) return;
    defines_by_call = defines_by_call || by_call;
    later.insert(result.get());
  });

  Interior interior(changing, later);
  for_each_statement(inside, [&](Stmt& statement) { interior.unmask(statement); });
  if (defines_by_call || !interior.pays() || is_false(interior.condition())) return false;
  renew_variables(inside, later);
  Block border(std::make_move_iterator(start), std::make_move_iterator(body.end()));
  body.erase(start, body.end());
  body.push_back({If{interior.condition(), std::move(inside), std::move(border)}});
  return true;
}

}  // namespace

void peel_borders(Kernel& kernel) {
  if (kernel.threads == 1) peel(kernel.body, kernel.block);
}

}  // namespace convjit::passes
