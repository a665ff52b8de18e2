// What PyTorch's kernels ask of Python. convjit.torch supplies these before it installs the kernels.
#pragma once

#include <nanobind/nanobind.h>

#include "libtorch.h"

namespace convjit::pytorch {

namespace nb = nanobind;

// They are never released, and calling one needs the GIL.
struct PythonHooks {
  nb::handle plan;              // (tensors, geometry, wanted, route) -> Plan | None
  nb::handle order_of_results;  // (tensors, geometry) -> bool | None
  nb::handle allows_tf32;       // () -> bool
  nb::handle running_node;      // () -> the node that autograd is evaluating, or None
  nb::handle wrap_tensor;       // a capsule with a TensorImpl -> Tensor
  nb::handle unwrap_tensor;     // Tensor -> the address of its TensorImpl
  nb::handle set_frame_hook;    // replaces the hook by which torch.compile sees Python frames
};

inline PythonHooks python_hooks;

inline nb::object to_python(Handle tensor) {
  return tensor == nullptr ? nb::none() : python_hooks.wrap_tensor(nb::capsule(tensor->impl));
}

}  // namespace convjit::pytorch
