// The one walk over a plan's loops. Producers and consumers both take it, and differ in what they do at
// each level.
#pragma once

#include <functional>

#include "lower/context.h"

namespace convjit {

class Visitor {
 public:
  using Inner = std::function<void()>;
  virtual ~Visitor() = default;

  // Around each work item, whose tile and steps are bound.
  virtual void item(const Inner& inner) { inner(); }
  // This is called around the loops that are summed over.
  virtual void sum(const Inner& inner) { inner(); }
  // This is called around the loops inside `level`.
  virtual void level(int level, const Inner& inner) = 0;
  virtual void body() {}
};

// The Blocks loops and the schedule's walker must be bound.
void walk(Context& context, Visitor& visitor);

// Walks only the loops inside `level`.
void walk_inside(Context& context, Visitor& visitor, int level);

// How often one work item enters `level`.
Expr entries_per_item(const Context& context, int level);

}  // namespace convjit
