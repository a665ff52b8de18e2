// The frame of a plan: a tiling's outline, with a variable for each loop and for a thread's place. Every
// other part of the planner reads it, and returns a value of its own over these variables.
#pragma once

#include "outline/planar_rows.h"
#include "plan/access/access.h"
#include "target/fragments.h"

namespace convjit {

// A variable that counts from `begin` to below `end`.
struct Counter {
  Expr variable;
  Expr begin;
  Expr end;
};

struct Frame {
  Gemm gemm;
  Tiling tiling;
  Nest nest;
  Target target;
  Outline outline;
  std::array<Layout, kMatrixRank> digits;  // By MatrixDim, the loops inside one instruction.
  MatrixFragments fragments;               // These are empty without a matrix instruction.
  std::optional<PlanarRows> planar_rows;   // of the left operand, if threads gather it from such rows
  std::vector<Counter>
      loops;    // There is one for each loop of the nest. Those over threads are digits of `member`.
  Expr member;  // the variable that numbers a team's sets of threads that multiply together
  Expr lane;    // the variable that numbers the threads of such a set

  const Multiplier& multiplier() const { return outline.multiplier; }
  const std::optional<MatrixInstruction>& matrix() const { return outline.multiplier.matrix; }
  // Each dimension's value from the loops in [outer, inner), among those that have a variable.
  std::vector<Expr> coordinates(int outer, int inner) const;
  // A thread's position, counted from the tile at `level`.
  Position position(int level) const;
  // Turns a layout over an instruction's rows, columns and depth into one over the dimensions.
  Layout over_dims(const Layout& layout) const { return compose(layout, digits).value(); }
};

// A team has at least `team_threads`, even if the tiling leaves some idle.
Result<Frame> make_frame(Gemm gemm, Tiling tiling, const Target& target, int team_threads = 1);

}  // namespace convjit
