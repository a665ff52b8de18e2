// Spells out a PartialSums, beside the epilogue of one tile.
//
// For a variance a thread sums the distances of its values from the first of them, and their squares. Those
// stay small however large the mean is. It turns them into plain moments only in f64.
#pragma once

#include "lower/context.h"

namespace convjit {

class ThreadSums {
 public:
  ThreadSums(Context& context, const ResultSums& sums, const PartialSums& plan);

  // Adds a piece's value to an entry.
  void add(size_t entry, int piece, const Expr& value);
  // `lane` is the thread's number in its warp.
  void store(const Expr& lane);

 private:
  struct Running {
    Expr sum;
    Expr squares;  // The rest are for moments.
    Expr shift;
    Expr count;
  };

  Expr across_lanes(Expr vector, const Expr& lane);

  Context& context_;
  const ResultSums& sums_;
  const PartialSums& plan_;
  std::vector<std::vector<Running>> running_;  // by entry and key
};

}  // namespace convjit
