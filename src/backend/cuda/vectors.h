// How values lie in registers. An Index, Bool or F64 lane has a register to itself. Other lanes are packed
// into 32-bit words, lowest first, and the unused bytes of a last word hold anything:
//
//   bf16 x 3:   word 0 = [lane 0 | lane 1]   word 1 = [lane 2 | ?]
#pragma once

#include <span>

#include "backend/cuda/assembly.h"
#include "expr/expr.h"

namespace convjit::cuda {

// Where one lane is.
struct Lane {
  Operand word;
  int byte = 0;
};

class Vectors {
 public:
  Vectors(Assembly& assembly, int index_bits) : assembly_(assembly), index_bits_(index_bits) {}

  // S32 for a 32-bit Index.
  Scalar storage(Scalar scalar) const;
  Register kind(Scalar scalar) const;
  // "pred", "b32" or "b64".
  std::string_view raw_type(Scalar scalar) const;
  static size_t count(ValueType type);

  static std::vector<Lane> lanes(const Operands& words, ValueType type);
  // Costs nothing for words whose lanes are already in place.
  Operands pack(std::span<const Lane> lanes, Scalar scalar);
  // An Index stays an integer; all else is moved into a register, since floats have their own notation.
  Operands constant(const Expr& e);
  Operands bitcast(const Operands& words, ValueType from, ValueType to);
  Operands cast(const Operands& words, ValueType from, Scalar to);  // conversions.cpp

 private:
  Operand gather(std::span<const Lane> bytes);

  Assembly& assembly_;
  int index_bits_;
};

}  // namespace convjit::cuda
