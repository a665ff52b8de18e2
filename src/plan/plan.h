// A plan: everything about one kernel, decided. Lowering only spells it out.
//
// It is a frame of loops, and what happens at each level of it. Expressions are over the frame's variables
// and those that the plan's own parts list.
#pragma once

#include <memory>

#include "outline/resources.h"
#include "plan/result/block_reduction.h"
#include "plan/result/output.h"
#include "plan/result/scratch_sums.h"
#include "plan/result/totals.h"

namespace convjit {

struct Plan;

// A map that shares a plan's sequential loops, threads and buffers: see plan/result/bias_sum.h.
struct BiasSum {
  std::shared_ptr<const Plan> plan;
  Expr active;           // It takes part in the present tile.
  bool follows = false;  // It runs the k loops again afterwards, instead of joining in their body.
};

struct Plan : Frame {
  Schedule schedule;
  Multiply multiply;
  BlockReduction reduction;
  std::optional<ScratchSums> scratch_sums;
  std::optional<Totals> totals;
  std::optional<Output> output;
  std::optional<Output> partial_output;  // It writes split-K's sums to the workspace.
  std::vector<Buffer> buffers;           // the operands' and then the residuals'
  Resources resources;
  std::optional<BiasSum> bias_sum;
  int index_bits = 64;
};

struct Planned {
  Plan plan;
  std::vector<Gemm> start;   // the maps that zero what is added to atomically
  std::vector<Gemm> finish;  // the maps that add up partial sums
};

// The plans of all kernels of a problem, in the order that they run.
struct Sequence {
  std::vector<Plan> plans;
  size_t independent = 0;  // So many of the first need nothing of one another, and may run at the same time.
  Expr workspace_bytes = 0;
};

// Partial sums take their room from `workspace`.
Result<Planned> make_plan(const Gemm& gemm, const Tiling& tiling, const Target& target, StructuralZeros zeros,
                          WorkspaceSlices& workspace);

std::string to_string(const Plan& plan);

}  // namespace convjit
