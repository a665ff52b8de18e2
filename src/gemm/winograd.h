// Winograd's convolution (problem/winograd.h) as a batched multiplication between maps that transform tiles:
//
//   tiles[g, p, ic]    = D X D'         for each tile p of the image; g counts the elements of that product
//   products[g, p, oc] = sum over ic of tiles[g, p, ic] * weights[g, oc, ic]
//   dst                = epilogue(R products R')
//
// Where the filter runs backwards over the input, as in backward data, both tiles are mirrored. So one
// transformation of the weights serves every direction.
#pragma once

#include "gemm/formulation.h"

namespace convjit {

// The format in which the multiplication reads the weights.
TensorFormat winograd_weights(const Problem& problem, const Formulation& formulation);

Result<Steps> formulate_winograd(const Problem& problem, const Formulation& formulation,
                                 const SizeRule& rule);

// Writes F W F' to `to`, block padding included. `from` is [oc, ic, 3, 3], or has a group dimension of one.
Gemm transform_weights(const SymbolicTensor& from, SymbolicTensor to, int tile);

}  // namespace convjit
