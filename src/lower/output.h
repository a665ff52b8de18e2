// From finished sums to memory.
#pragma once

#include <span>

#include "lower/context.h"

namespace convjit {

// Leaves the whole sums with the threads that own them.
void combine_slices(Context& context, std::span<const Expr> sums, const Crew& team);

class Stores {
 public:
  // `crew` multiplies together, and `number` counts such crews over the block.
  Stores(Context& context, Crew crew, Expr number);

  void store(std::span<const Expr> sums);
  // Before the thread ends.
  void finish();

 private:
  void store(const Output& output, std::span<const Expr> sums);
  void drain(const Output& output, const Output::Chunk& chunk);

  Context& context_;
  Crew crew_;
  Expr number_;
  Expr slot_;  // of the staging buffer
};

}  // namespace convjit
