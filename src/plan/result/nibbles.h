// Results of which two elements share a byte, and each byte must have one writer at a time.
//
// Most plans store neighbours together. One that cannot runs twice: first for the elements at even offsets
// and then for the others, each time keeping the other half of the byte.
#pragma once

#include "plan/result/output.h"

namespace convjit {

bool stores_half_bytes(const Output& output);

// `gemm` for the elements of C whose offset is `half` modulo 2.
Gemm half_of_each_byte(Gemm gemm, int half);

}  // namespace convjit
