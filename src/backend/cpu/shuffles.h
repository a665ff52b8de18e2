// A shuffle of any number of vectors, as a tree of LLVM's shuffles of two.
//
// Where it can, a node of the tree is one half of an interleave, which is a single instruction and holds
// more lanes than this shuffle needs. The rows of a transpose then ask for the same nodes, and 8 x 8
// takes 24 instructions instead of 56:
//
//   a0 a1 a2 a3   ->   a0 b0 a1 b1   ->   a0 b0 c0 d0   (row 0)
//   b0 b1 b2 b3        c0 d0 c1 d1        a1 b1 c1 d1   (row 1, from the same two nodes)
#pragma once

#include "backend/cpu/function.h"

namespace convjit::cpu {

// `lanes` index the operands laid end to end, as in Op::Shuffle.
Value print_shuffle(Function& f, const std::vector<Value>& operands, std::span<const int64_t> lanes,
                    int element_bits);

}  // namespace convjit::cpu
