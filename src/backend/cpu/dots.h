// instruction::DotProduct as LLVM's intrinsics.
#pragma once

#include "backend/cpu/function.h"
#include "target/instruction.h"
#include "target/target.h"

namespace convjit::cpu {

// Returns the new value of `sum`.
Value print_dot_product(Function& f, const Target& target, const instruction::DotProduct& dot, Value left,
                        Value right, const Value& sum);

// The extensions that the target's dot products need, as "+one,+two".
std::string dot_features(const Target& target);

}  // namespace convjit::cpu
