// Spells out a PartialSums, beside the epilogue.
//
// For a variance a thread sums the distances of its values from the first of them, and their squares. Those
// stay small however large the mean is. It turns them into plain moments only in f64.
#pragma once

#include "lower/context.h"

namespace convjit {

class ThreadSums {
 public:
  // `lane` is the thread's number in its warp.
  ThreadSums(Context& context, const ResultSums& sums, const PartialSums& plan, Expr lane);

  // Adds a piece's value to an entry.
  void add(size_t entry, int piece, const Expr& value);
  void end_tile();
  void end_walk(const Expr& team);

 private:
  struct Running {
    Expr sum;
    Expr squares;  // The rest are for moments.
    Expr shift;
    Expr count;
  };

  Expr within_thread(Expr vector);
  // Adds up a plane's sums over the warp, and writes them.
  void leave(int plane, const std::function<Expr(int key)>& sum_of);

  Context& context_;
  const ResultSums& sums_;
  const PartialSums& plan_;
  Expr lane_;
  int keys_;
  std::vector<std::vector<Running>> running_;  // of the tile at hand, by entry and key
  std::vector<std::vector<Expr>> carried_;     // of the tiles before it, by plane and key
};

}  // namespace convjit
