// Whether 32 bits hold a kernel's indices. Tiles overhang their dimensions, and a long stride or dilation
// multiplies that overhang, so an index may be far larger than any tensor.
#pragma once

#include "plan/frame.h"

namespace convjit {

// Whether every axis of the view fits, and all that is divided on the way to one. TMA needs this, since its
// coordinates have 32 bits whatever the kernel's have.
bool has_narrow_indices(const Frame& frame, const View& view);

// 32 if every tensor, every index and every count of steps fits, and else 64. `partial_bytes` are those of
// split-K.
int index_bits(const Frame& frame, const Expr& partial_bytes);

}  // namespace convjit
