// The kernels that stand in for those of aten::convolution and aten::convolution_backward. Each reads its
// arguments, lets convjit serve the call, and otherwise hands it to PyTorch's own kernel.
//
// One pair takes Python objects, and any PyTorch can register it. The other takes the stack of the stable C
// interface, which needs neither Python nor the GIL, and replaces the first where PyTorch has that interface.
#pragma once

#include <nanobind/nanobind.h>

namespace convjit::pytorch {

void bind_kernels(nanobind::module_& module);

}  // namespace convjit::pytorch
