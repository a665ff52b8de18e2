// Whether 32 bits hold a kernel's indices. Tiles overhang their dimensions, and a long stride or dilation
// multiplies that overhang, so an index may be far larger than any tensor.
#pragma once

#include "plan/plan.h"

namespace convjit {

// Of every axis of the view, and of all that is divided on the way to one. A tile copy needs this, since its
// coordinates have 32 bits whatever the kernel's have.
bool has_narrow_indices(const Plan& plan, const View& view);

// 32 if every tensor, every index and every count of steps fits, and else 64.
int index_bits(Plan& plan);

}  // namespace convjit
