// The way of an operand to the multiply: straight from its tensor, or through a buffer.
#pragma once

#include "plan/buffer/copy.h"

namespace convjit {

// Where the multiply finds an operand.
struct OperandSource {
  View view;
  Position position;
  std::optional<SharedTile> staged;
  std::optional<Buffer> buffer;
  bool unmasked_tail = false;  // Past the end of k it holds real data, which meets the other operand's zeros.

  bool is_rounded() const { return staged && staged->rounds_to_tf32; }
};

// Whether a plan may multiply real data by structural zeros.
enum class StructuralZeros : uint8_t { Refused, Allowed };

Result<OperandSource> plan_operand(const Frame& frame, Operand operand, StructuralZeros zeros);

}  // namespace convjit
