// The body of the innermost loop: its reads, and the products that it adds to the accumulators.
#pragma once

#include <array>
#include <variant>

#include "plan/access/prefetch.h"
#include "plan/buffer/operand.h"

namespace convjit {

// Vectors are multiplied and added lane by lane. A map adds its one operand, or takes it as it is.
struct VectorMultiply {};

// dp4a, VNNI or their kin. If the left factor's sign must be flipped, a second accumulator sums what that
// adds, and is subtracted at the end (target/dot.h).
struct DotMultiply {
  Dot dot;
  std::vector<int> correction_of;      // By sum, its correction. This is empty without a flip.
  std::vector<bool> keeps_correction;  // By sum, whether it is the first of those that share one.
  int corrections = 0;
};

// mma.sync or dpas, whose operands are fragments in registers.
struct FragmentMultiply {
  Instruction instruction;
};

// wgmma, which reads shared memory itself, in the background. Each group of a read is where an operand
// starts, or a fragment of a left operand that threads gather.
struct SharedMultiply {
  instruction::Wgmma instruction;
  std::vector<size_t> batch_ends;  // If they gather: the products that start together end at each of these.
};

// A map's constant matrices, as straight-line arithmetic in place of products.
struct TransformMultiply {
  // A vector on the way: a group of the read, or a formula of earlier parts.
  struct Part {
    Expr variable;
    Expr formula;
    int group = 0;
  };

  std::vector<Part> parts;
  std::vector<Expr> results;  // By sum, the part that it is.
};

struct Multiply {
  struct Read {
    Access access;
    Scalar type = Scalar::F32;  // Its elements are converted to this.
    std::optional<int> hold;    // the level at which it happens, if not the innermost
  };

  // Adds the product of a group of each read to an accumulator.
  struct Product {
    int sum = 0;
    std::array<int, 2> groups{};
  };

  std::variant<VectorMultiply, DotMultiply, FragmentMultiply, SharedMultiply, TransformMultiply> kind;
  std::vector<Read> reads;  // the left operand and then the right one, as far as the Gemm has them
  Prefetches prefetches;
  std::vector<Product> products;
  std::vector<Group> sums;      // the points of each accumulator
  Layout elements;              // the same points, of all accumulators one after another
  std::vector<Expr> sums_base;  // the part of those points that depends on the lane
  int depth = 1;                // So many neighbouring lanes hold parts of one sum, until the end.
};

// `sources` are A's and B's, as far as the Gemm has them.
Result<Multiply> plan_multiply(const Frame& frame, std::span<const OperandSource> sources);

// Whether the multiply takes a zero in place of a tap that one of its phases does not have.
bool meets_missing_taps(const Frame& frame, const Multiply& multiply, const OperandSource& b);

// The 8-row matrices of a fragment, for each of its copies at `corners`. It adds the warp's place to
// `position`.
Matrices matrices_of(const Frame& frame, const Fragment& fragment, std::span<const Point> corners,
                     Position& position);

}  // namespace convjit
