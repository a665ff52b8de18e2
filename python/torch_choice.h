// Who runs a convolution that has reached the bottom of PyTorch's dispatcher.
//
// Nothing there says which layer a call came from. So a converted layer runs inside a scope that names its
// choice, and leaves the choice on its autograd nodes, where the backward kernel looks for it.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <span>

namespace convjit::pytorch {

enum class Route : uint8_t {
  PyTorch,
  Default,    // only inside a choice: whatever would hold without it
  Preferred,  // convjit, unless PyTorch has a faster instruction
  Convjit,
};

// Never `Default`.
Route route_of(std::span<const int64_t> input_sizes, std::span<const int64_t> weight_sizes, bool backward);

void bind_choice(nanobind::module_& module);

}  // namespace convjit::pytorch
