// Division by a size d, for numerators n below 2^31 (Granlund and Montgomery, 1994). With
//
//   shift = ceil(log2(d))      magic = floor(2^32 * (2^shift - d) / d) + 1
//
// the quotient is (mul_high(n, magic) + n) >> shift. The sum stays below 2^32, and d = 1 needs no special
// case. For d = 7: shift = 3, magic = 0x24924925, and n = 100 gives (14 + 100) >> 3 = 14.
#include <bit>

#include "expr/sizes.h"
#include "ir/passes.h"
#include "ir/passes/rewrite.h"

namespace convjit::passes {
namespace {

constexpr ValueType kIndex{Scalar::Index};

struct Reciprocal {
  Expr magic;
  Expr shift;
};

// For a size, both numbers are sizes in their own right: only the host sees their values. A constant needs
// them too, since ptxas divides by one as by any other number.
Reciprocal reciprocal_of(const Expr& divisor) {
  if (as_constant(divisor)) return {division_magic(divisor), division_shift(divisor)};
  const std::string name = divisor->op == Op::Variable ? divisor->name : "divisor";
  return {derived_size(name + "_magic", division_magic(divisor), {INT32_MIN, INT32_MAX}),
          derived_size(name + "_shift", division_shift(divisor), {0, 31})};
}

class Divisions {
 public:
  explicit Divisions(int index_bits) : index_bits_(index_bits) {}

  Expr strengthen(const Expr& e) {
    const bool divides = (e->op == Op::Div || e->op == Op::Mod) && e->type == kIndex;
    if (!divides) return e;
    const Expr& n = e->operands[0];
    const Expr& d = e->operands[1];
    if (const auto value = as_constant(d); value && std::has_single_bit(static_cast<uint64_t>(*value))) {
      return e->op == Op::Mod ? raw_operation(Op::And, kIndex, {n, *value - 1})
                              : raw_operation(Op::ShiftRight, kIndex,
                                              {n, std::countr_zero(static_cast<uint64_t>(*value))});
    }
    if (index_bits_ != 32 || d->variability != Variability::Size) return e;
    Reciprocal& reciprocal = reciprocals_[d];
    if (!reciprocal.magic.defined()) reciprocal = reciprocal_of(d);
    const Expr high = raw_operation(Op::MulHigh, kIndex, {n, reciprocal.magic});
    Expr quotient = raw_operation(Op::ShiftRight, kIndex, {raw_sum(0, {1, 1}, {high, n}), reciprocal.shift});
    if (e->op == Op::Div) return quotient;
    return raw_sum(0, {1, -1}, {n, raw_operation(Op::Mul, kIndex, {quotient, d})}, e->range, e->multiple);
  }

 private:
  int index_bits_;
  ExprMap<Reciprocal> reciprocals_;
};

}  // namespace

void strengthen_divisions(Kernel& kernel) {
  Divisions divisions(kernel.index_bits);
  Rewriter([&](const Expr& e, Rewriter& self) {
    return e->variability == Variability::Size ? e : divisions.strengthen(self.descend(e));
  }).rewrite(kernel.body);
}

}  // namespace convjit::passes
