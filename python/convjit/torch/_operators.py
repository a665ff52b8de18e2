"""torch.ops.convjit.convolution and convolution_backward: their aten namesakes, run on convjit.

Each is made of aten's operator, so it has that one's rules for gradients, autocast, vmap and shapes.
"""

import functools

import torch

from . import _private, _scope

_library = torch.library.Library("convjit", "FRAGMENT")

for _name in ("convolution", "convolution_backward"):
    _namesake = getattr(torch.ops.aten, _name).default
    _library.define(_name + _private.schema_arguments(_namesake), tags=(torch.Tag.pt2_compliant_tag,))
    for _key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
        _library.impl(_name, functools.partial(_scope.on_convjit, _namesake), _key)
