// Spells out an Access. Lanes get from transfers to groups, and back, by one kind of shuffle; that is all
// that a broadcast, a sliding window or a transposition in registers is.
#pragma once

#include <vector>

#include "lower/context.h"

namespace convjit {

// Loads each transfer when a group first needs it.
class Reader {
 public:
  // Groups are converted to held_type(type). Nothing is read unless `active`.
  Reader(Context& context, const Access& access, Scalar type, Expr active = boolean(true));
  Expr group(int number);

  // The values of all its transfers.
  std::vector<Expr> load_all();
  // Takes those of an input's from an earlier `load_all`.
  void supply_input(size_t number, std::vector<Expr> loaded) {
    inputs_[number].transfers_ = std::move(loaded);
  }

 private:
  const Expr& transfer(int number);
  Expr stored(int number);
  Expr computed(int number);

  Context* context_;
  const Access* access_;
  Scalar type_;
  Expr active_;
  std::vector<Expr> transfers_;
  std::vector<Reader> inputs_;
  std::vector<Expr> computed_;  // by group
};

// `value` with zeros in the lanes at which that group of the access is out of bounds.
Expr zero_outside(Context& context, const Access& access, int group, const Expr& value);

// `formula` at `values`, as a vector of so many lanes even if it uses none of them.
Expr evaluate_lanes(const Expr& formula, const ExprMap<Expr>& values, int lanes);

// The vector that another lane of the warp holds.
Expr from_lane(Builder& b, const Expr& vector, const Expr& lane);

// Stores each transfer as soon as all its lanes have come.
class Writer {
 public:
  Writer(Context& context, const Access& access, Expr active = boolean(true), bool atomic = false);
  void group(int number, const Expr& value);

 private:
  struct Pending {
    std::vector<Expr> lanes;
    int missing = 0;
  };

  void store(const Transfer& transfer, const Expr& vector);

  Context& context_;
  const Access& access_;
  Expr active_;
  bool atomic_;
  std::vector<Pending> pending_;
};

// Asks for its rectangles or cache lines, if it is this warp's turn.
void prefetch(Context& context, const Prefetch& ahead);

Expr concatenate(std::vector<Expr> vectors);

}  // namespace convjit
