// Completes an outline from the traits of the tensors, without planning any address. tests/outline holds
// these estimates against what the planner finds.
#pragma once

#include "outline/resources.h"
#include "tiling/shape.h"

namespace convjit {

enum class CopyKind : uint8_t { TmaBox, TmaIm2col, Threads };

// One refill of an operand's buffer.
struct CopyEstimate {
  CopyKind kind = CopyKind::Threads;
  Point tile;
  int64_t bytes = 0;  // without the padding of rows
  // The widest aligned piece, and the widest that one mask serves. They are 0 if threads must move elements
  // one by one, because the multiply cannot read them in the tensor's order.
  int aligned_bytes = 0;
  int vector_bytes = 0;
  // If threads transpose it for a matrix instruction: the bytes of their loads, and all that those read.
  int transposed_bytes = 0;
  int64_t covered_bytes = 0;
  int64_t row_bytes = 0;  // If it keeps planar rows, their length. `bytes` then includes their padding.
};

// A tiling with its estimated outline, which is what models price.
struct Outlined {
  const Shape& shape;
  const Tiling& tiling;
  const Nest& nest;
  const Target& target;
  Outline outline;
  Point thread_tile;
  std::array<CopyEstimate, 2> copies;  // by Operand, for those that are staged
  bool stores_by_tma = false;
  Resources resources;
};

// A rejection names the rule or the limit that the planner would almost surely find broken.
Result<Outlined> estimate_outline(const Shape& shape, const Tiling& tiling, const Nest& nest,
                                  const Target& target);

// The registers that an epilogue wants beside the accumulators, for its inputs and reductions.
int64_t epilogue_registers(const Outlined& at);

// Whether TMA can move boxes of a tensor that has no windows, such as a result or a residual.
bool suits_tma_boxes(const ViewTraits& traits, const Target& target);
// Whether the epilogue has residuals, and TMA can bring them all.
bool can_stage_residuals(const Shape& shape, const Target& target);

}  // namespace convjit
