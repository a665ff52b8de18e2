// Applies the epilogue to finished sums, and stores the results.
#pragma once

#include "lower/context.h"
#include "lower/result_sums.h"
#include "lower/sums.h"
#include "lower/transfers.h"

namespace convjit {

class Stores {
 public:
  // `crew` multiplies together, and `number` counts such crews over the block. `lane` counts within a warp.
  Stores(Context& context, Crew crew, Expr number, Expr lane);

  // Starts the loads of the epilogue that need not wait for the sums.
  void start();
  void store(const FinishedSums& sums);
  // Leaves the reductions that were carried, and waits for TMA's stores. The thread may then end.
  void finish(const Expr& team);

 private:
  void store(const Output& output, const FinishedSums& sums);
  void drain(const Output& output, const Buffer& staging, const Output::Chunk& chunk);
  void wait_for_tma();

  Context& context_;
  Crew crew_;
  Expr number_;
  std::optional<ThreadSums> totals_;
  std::vector<Reader> inputs_;  // of the tile at hand
  Expr slot_;                   // of the staging buffer
  bool uses_tma_ = false;
};

}  // namespace convjit
