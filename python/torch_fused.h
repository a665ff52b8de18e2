// Serves the operators that the torch.compile back end leaves in a graph.
//
// Python plans the first call of each kind. Later ones are a lookup, the allocations and the launches.
#pragma once

#include <nanobind/nanobind.h>

namespace convjit::pytorch {

void bind_fused(nanobind::module_& module);

}  // namespace convjit::pytorch
