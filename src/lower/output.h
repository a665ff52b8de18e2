// Applies the epilogue to finished sums, and stores the results.
#pragma once

#include "lower/context.h"
#include "lower/sums.h"

namespace convjit {

class Stores {
 public:
  // `crew` multiplies together, and `number` counts such crews over the block. `lane` counts within a warp.
  Stores(Context& context, Crew crew, Expr number, Expr lane);

  void store(const FinishedSums& sums);
  // Waits for TMA's stores, which must be done before the thread ends.
  void finish();

 private:
  void store(const Output& output, const FinishedSums& sums);
  void drain(const Output& output, const Buffer& staging, const Output::Chunk& chunk);

  Context& context_;
  Crew crew_;
  Expr number_;
  Expr lane_;
  Expr slot_;  // of the staging buffer
  bool uses_tma_ = false;
};

}  // namespace convjit
