// Conversions between number types, with encode()'s rounding and saturation, in instructions that every
// CPU target has: a kernel never calls the compiler's run-time library.
#pragma once

#include "backend/cpu/function.h"

namespace convjit::cpu {

Value print_cast(Function& f, const Value& value, Scalar from, Scalar to);

}  // namespace convjit::cpu
