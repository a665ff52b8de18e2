// Loads and stores of packed fp4. The IR has no type below a byte, so these move bytes and convert with bit
// operations.
#pragma once

#include "ir/builder.h"

namespace convjit {

// Either an even number of lanes, or one lane and `nibble`, which is 0 for the low half of the byte and 1 for
// the high. The result is F32.
Expr load_fp4(Builder& b, const std::string& name, int lanes, const Address& address, const Mask& mask,
              const Expr& nibble);

// Rounds F32 or F64 lanes like encode(). A single lane keeps the other half of its byte.
void store_fp4(Builder& b, const Expr& value, const Address& address, const Mask& mask, const Expr& nibble);

}  // namespace convjit
