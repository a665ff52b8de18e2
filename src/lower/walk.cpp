#include "lower/walk.h"

namespace convjit {
namespace {

class Walk {
 public:
  Walk(Context& context, Visitor& visitor)
      : context_(context), plan_(context.plan), nest_(plan_.nest), visitor_(visitor) {}

  void items() {
    const Schedule& schedule = plan_.schedule;
    visitor_.level(nest_.blocks_level, [&] {
      context_.b.loop(
          "item", context_(schedule.item.begin), context_(schedule.item.end),
          [&](const Expr& item) {
            context_.bind(schedule.item.variable, item);
            context_.bind_digits(counters(nest_.blocks_level, nest_.walk_level), context_(schedule.tile));
            visitor_.item([&] { enter(nest_.walk_level); });
          },
          schedule.stride);
    });
  }

  void inside(int level) { descend(level); }

 private:
  std::span<const Counter> counters(int outer, int inner) const {
    return std::span(plan_.loops).subspan(outer, inner - outer);
  }

  void enter(int level) {
    const Visitor::Inner visit = [&] {
      if (level == nest_.blocks_level) return descend(level);  // visited outside the items
      visitor_.level(level, [&] { descend(level); });
    };
    level == nest_.sum_level ? visitor_.sum(visit) : visit();
  }

  // The loop over a split sum's steps, whose digits carry from one to the next instead of being divided out.
  void count_steps(std::span<const Counter> digits) {
    const Schedule& schedule = plan_.schedule;
    Builder& b = context_.b;
    const Expr first = context_(schedule.first_step);
    context_.bind_digits(digits, first);
    std::vector<std::pair<const Counter*, Expr>> running;  // innermost first
    for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
      if (digit->variable->op == Op::Variable)
        running.emplace_back(&*digit,
                             context_.bounded("next", context_(digit->variable), {0}, Variability::Mutable));
    }
    b.loop("step", first, context_(schedule.end_step), [&](const Expr& step) {
      context_.bind(schedule.step, step);
      for (const auto& [digit, next] : running)
        context_.bind(digit->variable, context_.bounded(digit->variable->name, next, digit->variable->range));
      enter(nest_.steps_level);
      Expr carry = 1;
      for (const auto& [digit, next] : running) {
        const Expr sum = context_(digit->variable) + carry;
        const Expr wraps = equal(sum, digit->end);
        b.assign(next, digit == running.back().first ? sum : select(wraps, 0, sum));
        carry = select(wraps, 1, 0);
      }
    });
  }

  void descend(int level) {
    if (level == nest_.body_level) return visitor_.body();
    const Schedule& schedule = plan_.schedule;
    if (level == nest_.k_level && schedule.cuts_steps) {
      if (plan_.target.steps_indices) return count_steps(counters(level, nest_.steps_level));
      context_.b.loop("step", context_(schedule.first_step), context_(schedule.end_step),
                      [&](const Expr& step) {
                        context_.bind(schedule.step, step);
                        context_.bind_digits(counters(level, nest_.steps_level), step);
                        enter(nest_.steps_level);
                      });
      return;
    }
    const Counter& loop = plan_.loops[level];
    context_.b.loop(plan_.gemm.dims[nest_.loops[level].dim].name, context_(loop.begin), context_(loop.end),
                    [&](const Expr& value) {
                      context_.bind(loop.variable, value);
                      enter(level + 1);
                    });
  }

  Context& context_;
  const Plan& plan_;
  const Nest& nest_;
  Visitor& visitor_;
};

}  // namespace

void walk(Context& context, Visitor& visitor) { Walk(context, visitor).items(); }

void walk_inside(Context& context, Visitor& visitor, int level) { Walk(context, visitor).inside(level); }

Expr entries_per_item(const Context& context, int level) {
  const Plan& plan = context.plan;
  const bool cut = plan.schedule.cuts_steps && level > plan.nest.sum_level;
  Expr entries = cut ? max(plan.schedule.end_step - plan.schedule.first_step, 0) : 1;
  for (int i = cut ? plan.nest.steps_level : plan.nest.walk_level; i < level; i++)
    entries = entries * max(plan.loops[i].end - plan.loops[i].begin, 0);
  return context(entries);
}

}  // namespace convjit
