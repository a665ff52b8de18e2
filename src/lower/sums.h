// A thread's accumulators, from their first value to the finished sums. On the way they may wait in the
// plan's ScratchSums, be moved to its Totals, and be combined with those of other threads.
#pragma once

#include <functional>
#include <vector>

#include "lower/context.h"

namespace convjit {

// A long sum in two parts.
struct PartedSum {
  Expr total;
  Expr remainder;
};

// Moves as much of the remainder to the total as the total can hold.
PartedSum settle(Builder& b, const PartedSum& sum);

struct FinishedSums {
  std::vector<Expr> values;
  std::vector<Expr> uppers;  // for Epilogue::upper, if there is one
};

class Sums {
 public:
  explicit Sums(Context& context)
      : context_(context),
        plan_(context.plan),
        b_(context.b),
        dot_(std::get_if<DotMultiply>(&plan_.multiply.kind)) {}

  // Defines the accumulators as zero.
  void clear();
  // Takes up those that have waited since the last turn of an outer k loop.
  void resume();

  Expr& operator[](size_t number) { return sums_[number]; }
  void add_dot_product(const Multiply::Product& product, const Expr& left, const Expr& right);

  // At the end of a turn at `level`, which may end a block. `complete` waits for unfinished multiplies.
  void end_turn(int level, const std::function<void()>& complete);
  // After the last turn it gives the whole sums to `store`, in the threads of `team` that own them. After any
  // other it leaves them waiting.
  void finish(const Crew& team, const std::function<void(const FinishedSums&)>& store);

 private:
  Address in_scratch(int64_t offset, size_t number) const;
  ValueType total_type() const;
  Expr total(size_t number);
  void subtract_corrections();
  FinishedSums gather(const Crew& team);

  Context& context_;
  const Plan& plan_;
  Builder& b_;
  const DotMultiply* dot_;
  std::vector<Expr> sums_;
  std::vector<Expr> totals_;  // unless they are in scratch memory
  std::vector<Expr> corrections_;
};

}  // namespace convjit
