// Which form of instruction::DotProduct multiplies two types on a target.
//
// A chip may lack one pairing of signs. Flipping the top bit of a byte turns it into the other type and adds
// a constant to it, which a second sum takes back:
//
//   sum of a * b  =  sum of (a ^ 0x80) * b  -  sum of 0x80 * b
#pragma once

#include <optional>

#include "target/instruction.h"
#include "target/target.h"

namespace convjit {

struct Dot {
  instruction::DotProduct instruction;
  Scalar a = Scalar::U8;  // what the left operand is read as; the right one is read as the instruction's
  double slots = 1;       // see DotForm

  bool flips() const { return a != instruction.a; }
  int depth() const { return instruction.depth(); }
};

// The deepest whose depth divides `depth`.
std::optional<Dot> find_dot(const Target& target, Scalar a, Scalar b, int64_t depth);

bool has_dot(const Target& target, Scalar a, Scalar b);

}  // namespace convjit
