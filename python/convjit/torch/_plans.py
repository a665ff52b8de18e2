"""From a description of PyTorch's tensors to a compiled convolution, and the cache of those.

Nothing is kept that depends on a tensor's values. Where weights need packing, each run packs them into its
workspace, so they cannot be stale.
"""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .. import _geometry, _native
from .._errors import InputError
from .._geometry import Format, Geometry, Sizes

FORWARD, BACKWARD_DATA, BACKWARD_WEIGHTS = (direction.value for direction in _native.Direction)
_TYPES = {
    torch.float64: _native.Type.float64,
    torch.float32: _native.Type.float32,
    torch.float16: _native.Type.float16,
    torch.bfloat16: _native.Type.bfloat16,
}
_CAPACITY = 8192


class Key(NamedTuple):
    """All that a plan depends on. A call looks its plan up by a plain tuple, which is equal and quicker."""

    direction: int
    bias: tuple[Sizes, Sizes] | bool  # its sizes and strides; backward, whether it has a gradient
    wide: bool  # the gradients of weight and bias are float32
    device: torch.device
    dtype: torch.dtype
    x_sizes: Sizes
    x_strides: Sizes
    weight_sizes: Sizes
    weight_strides: Sizes
    geometry: Geometry
    alignment: int
    tf32: bool


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    convolution: _native.Convolution
    workspace_bytes: int
    sizes: Sizes  # of the direction's result
    strides: Sizes
    output_sizes: Sizes  # of the forward result
    output_strides: Sizes


cache: dict[tuple[Any, ...], Plan] = {}
captured: set[Plan] = set()  # a CUDA graph may launch their kernels at any later time
table = _native.TuningTable()
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def keeps_channels_last(
    x_sizes: Sequence[int],
    x_strides: Sequence[int],
    weight_sizes: Sequence[int],
    weight_strides: Sequence[int],
) -> bool:
    """PyTorch's rule for the format of the result and of the input's gradient."""
    return len(x_sizes) > 3 and (
        _geometry.is_channels_last(x_sizes, x_strides)
        or _geometry.is_channels_last(weight_sizes, weight_strides)
    )


def checked_output_sizes(x_sizes: Sequence[int], weight_sizes: Sequence[int], geometry: Geometry) -> Sizes:
    if any(side < 0 for side in geometry.padding):
        raise InputError(f"padding is {geometry.padding}, but must not be negative")
    return _geometry.output_sizes(x_sizes, weight_sizes, geometry)


def weight_gradient_strides(sizes: Sequence[int], strides: Sequence[int]) -> Sizes:
    """Dense in the weight's own format, so that autograd takes the gradient over without a copy."""
    return _geometry.dense_strides(sizes, len(sizes) > 3 and _geometry.is_channels_last(sizes, strides))


def describe(key: Key) -> _native.Description:
    if key.dtype not in _TYPES:
        raise InputError(f"the tensors are {key.dtype}, but must be one of {', '.join(map(str, _TYPES))}")
    _geometry.require_integers(key.geometry)
    kind = _TYPES[key.dtype]
    x = Format(kind, tuple(key.x_sizes), key.x_strides)
    weight = Format(kind, tuple(key.weight_sizes), key.weight_strides)
    channels_last = keeps_channels_last(*x[1:], *weight[1:])
    sizes = checked_output_sizes(x.sizes, weight.sizes, key.geometry)
    y = Format(kind, sizes, _geometry.dense_strides(sizes, channels_last))
    if key.direction == BACKWARD_DATA:
        x = x._replace(strides=_geometry.dense_strides(x.sizes, channels_last))
    if key.direction == BACKWARD_WEIGHTS:
        kind = _native.Type.float32 if key.wide else kind
        weight = Format(kind, weight.sizes, weight_gradient_strides(*weight[1:]))
    bias = Format(kind, sizes[1:2], (1,)) if key.bias else None
    if isinstance(key.bias, tuple):
        bias = Format(kind, tuple(key.bias[0]), key.bias[1])
    description = _geometry.describe(x, weight, bias, y, key.geometry, key.alignment)
    description.direction = _native.Direction(key.direction)
    description.math = _native.MathMode.tf32 if key.tf32 else _native.MathMode.strict
    return description


def native_device(device: torch.device) -> _native.Device:
    return _native.Device(str(device) if device.type == "cuda" else device.type)


def create(fields: tuple[Any, ...]) -> Plan:
    key = Key(*fields)
    description = describe(key)
    convolution = _native.Convolution(native_device(key.device), description, table)
    if key.direction == BACKWARD_WEIGHTS:
        result = tuple(key.weight_sizes), weight_gradient_strides(key.weight_sizes, key.weight_strides)
    else:
        tensor = description.dst if key.direction == FORWARD else description.src
        result = tuple(tensor.sizes), tuple(tensor.strides)
    output = tuple(description.dst.sizes), tuple(description.dst.strides)
    plan = Plan(convolution, convolution.workspace_bytes, *result, *output)
    with _lock:
        if len(cache) >= _CAPACITY:
            del cache[next(iter(cache))]
        cache[fields] = plan
    return plan


def extend_table(entries: _native.TuningTable) -> None:
    with _lock:
        table.merge(entries)
        cache.clear()
