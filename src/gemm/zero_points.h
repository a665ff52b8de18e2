// The zero points of src and weights. With s and w the two inputs, zs and zw their zero points, and sums
// over the taps inside the input:
//
//   sum (s - zs)(w - zw)  =  sum s*w  -  sum zs*w  -  zw * sum (s - zs)
//
// The left side needs no workspace: each operand's View subtracts its zero point as it is read. The right
// side keeps the operands 8 bits wide, as matrix instructions need them. Maps compute its last two sums
// beforehand, first over channels and then over taps, and the epilogue subtracts them.
//
// The second sum is the same for all pixels whose taps avoid the padding, so it is kept once for those and
// once for each of the others: 3 x 3 values per channel for a 3 x 3 filter, whatever the image's size.
#pragma once

#include <array>
#include <vector>

#include "gemm/directions.h"
#include "gemm/tensor.h"

namespace convjit {

// Makes `main`, which is not yet fused, honour the problem's zero points, and returns the maps that must run
// before it. `indexing` and `tensors` are the caller's, whatever `main` reads. `correct` says, by Operand,
// which zero points go to the epilogue.
std::vector<Gemm> apply_zero_points(Gemm& main, const Problem& problem, const Indexing& indexing,
                                    const std::array<SymbolicTensor, 3>& tensors, std::array<bool, 2> correct,
                                    WorkspaceSlices& workspace);

// Whether A (src) and B (weights) have zero points.
std::array<bool, 2> has_zero_points(const Problem& problem);

}  // namespace convjit
