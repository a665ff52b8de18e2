// What PyTorch's kernels ask of Python. convjit.torch supplies these before it installs the kernels.
#pragma once

#include <nanobind/nanobind.h>

#include <bit>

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

inline AtTensor borrow_tensor(nb::handle tensor) {
  if (tensor.is_none()) return {};
  return {std::bit_cast<void*>(nb::cast<uintptr_t>(python_hooks.unwrap_tensor(tensor)))};
}

// PyTorch's setting that a convolution of `input` is planned for: tf32 on a GPU, and the threads on a CPU.
inline int64_t setting_of(const TensorFacts& input) {
  const Library& torch = library();
  if (input.device_type != torch.cuda) return torch.thread_count();
  if (input.type != torch.float32) return 0;
  const nb::gil_scoped_acquire locked;
  return python_hooks.allows_tf32().is(nb::bool_(true)) ? 1 : 0;
}

}  // namespace convjit::pytorch
