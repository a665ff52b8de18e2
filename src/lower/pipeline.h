// Spells out a LaggedFill, in which the multiply runs one or two steps behind the copies.
#pragma once

#include <functional>

#include "lower/copy.h"

namespace convjit {

class Pipeline {
 public:
  using Work = std::function<void()>;

  Pipeline(Context& context, Crew crew);

  void start();
  // Fills the buffers, and meanwhile has `multiply` work on what an earlier step left in them.
  void step(const Work& multiply);
  // Has it work on the steps that remain.
  void drain(const Work& multiply);

 private:
  bool splits_barrier() const { return slots_ > 2; }
  Expr after(const Expr& slot) const;
  void enter(const Expr& slot);
  void deposit(const std::vector<Share>& shares);

  Context& context_;
  Crew crew_;
  int slots_;
  // It runs on from tile to tile, so that a tile's first copy cannot overtake the last multiply before it.
  Expr free_slot_;
  Expr missing_;               // steps to deposit before the first multiply
  std::vector<Share> shares_;  // by buffer
};

}  // namespace convjit
