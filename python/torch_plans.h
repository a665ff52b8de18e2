// Serves one call of aten::convolution or aten::convolution_backward.
//
// Python decides, once for each layer, whether convjit takes it and with which plan. That plan is resized for
// the layer's other sizes. Later calls of known sizes are a lookup, the allocations and the launches.
#pragma once

#include <nanobind/nanobind.h>

#include "libtorch.h"

namespace convjit::pytorch {

struct Geometry {
  std::vector<int64_t> stride, padding, dilation;
  bool transposed = false;
  std::vector<int64_t> output_padding;
  int64_t groups = 1;
};

struct Call {
  Handle input = nullptr, weight = nullptr;
  Handle third = nullptr;  // forward, the bias or null; backward, the output's gradient
  Geometry geometry = {};
  std::optional<Mask> wanted = {};  // backward, the gradients to compute
};

// Forward, only the first is set. A gradient that is not wanted is null.
using Results = std::array<OwnedTensor, 3>;

// Nothing, if PyTorch's kernel is to take the call. That includes a bad call and a failed allocation, so
// that PyTorch raises its own error. The caller need not hold the GIL.
std::optional<Results> serve(const Call& call);

void bind_plans(nanobind::module_& module);

}  // namespace convjit::pytorch
