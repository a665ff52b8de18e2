"""Runs plans on real tensors, with PyTorch's allocator, stream and TF32 setting.

Every eager call passes through here, so the common case is one lookup, one allocation and a launch.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._errors import InputError
from .._geometry import WORKSPACE_ALIGNMENT, Geometry, alignment_of
from . import _plans
from ._plans import BACKWARD_DATA, BACKWARD_WEIGHTS, FORWARD, Key, Plan, cache

Gradients: TypeAlias = tuple[Tensor | None, Tensor | None, Tensor | None]
StandIn: TypeAlias = Callable[[Key, Tensor, Tensor, Tensor | None], Tensor]

# torch.cuda.current_stream() builds an object, which takes longer than a launch.
_current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)


class _ThreadState(threading.local):
    stand_in: StandIn | None = None


_thread = _ThreadState()


@contextlib.contextmanager
def replaced_by(stand_in: StandIn | None) -> Iterator[None]:
    """Hands this thread's forward convolutions to `stand_in`."""
    previous, _thread.stand_in = _thread.stand_in, stand_in
    try:
        yield
    finally:
        _thread.stand_in = previous


def _allows_tf32() -> bool:
    # Where the setting is per operator, the older one raises an error once they differ.
    convolution = getattr(torch.backends.cudnn, "conv", None)
    return bool(convolution.fp32_precision == "tf32" if convolution else torch.backends.cudnn.allow_tf32)


def require_alike(x: Tensor, other: Tensor, name: str) -> None:
    if other.dtype != x.dtype or other.device != x.device:
        raise InputError(
            f"the input is {x.dtype} on {x.device}, but {name} is {other.dtype} on {other.device}"
        )


def _key(
    direction: int, x: Tensor, weight: Tensor, bias: Any, geometry: Geometry, addresses: int
) -> tuple[Any, ...]:
    dtype = x.dtype
    tf32 = dtype is torch.float32 and x.is_cuda and _allows_tf32()
    aligned = alignment_of(addresses) if addresses & 15 else 16
    return (
        direction,
        x.device,
        dtype,
        x.shape,
        x.stride(),
        weight.shape,
        weight.stride(),
        bias,
        geometry,
        aligned,
        tf32,
    )


def _launch(plan: Plan, like: Tensor, src: int, weights: int, bias: int, dst: int) -> None:
    stream = start = 0
    if like.is_cuda:
        stream = _current_stream(like.get_device())
        if stream and plan not in _plans.captured and torch.cuda.is_current_stream_capturing():
            _plans.captured.add(plan)
    if plan.workspace_bytes:
        # It may be freed while the kernel runs: the allocator reuses it only for later work on the stream.
        workspace = like.new_empty(plan.workspace_bytes + WORKSPACE_ALIGNMENT, dtype=torch.uint8)
        start = workspace.data_ptr()
        start += -start % WORKSPACE_ALIGNMENT
    plan.convolution.run(stream, start, src, weights, bias, dst, (), ())


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    require_alike(x, weight, "weight")
    src, weights, offsets = x.data_ptr(), weight.data_ptr(), 0
    bias_layout: Any = False
    if bias is not None:
        require_alike(x, bias, "bias")
        offsets, bias_layout = bias.data_ptr(), (bias.shape, bias.stride())
    key = _key(FORWARD, x, weight, bias_layout, geometry, src | weights | offsets)
    if (stand_in := _thread.stand_in) is not None:
        with replaced_by(None):
            return stand_in(Key(*key), x, weight, bias)
    plan = cache.get(key) or _plans.create(key)
    y = x.new_empty_strided(plan.sizes, plan.strides)
    _launch(plan, x, src, weights, offsets, y.data_ptr())
    return y


def _in_output_format(gradient: Tensor, plan: Plan) -> Tensor:
    """A gradient may come in any format, or with stride 0. One copy spares a slow kernel for each."""
    if gradient.shape != plan.output_sizes:
        raise InputError(
            f"grad_output has shape {tuple(gradient.shape)}, but the output has {plan.output_sizes}"
        )
    strides = gradient.stride()
    fits = strides == plan.output_strides or all(
        size == 1 or have == want
        for size, have, want in zip(gradient.shape, strides, plan.output_strides, strict=True)
    )
    if fits and gradient.data_ptr() % 16 == 0:
        return gradient
    return gradient.new_empty_strided(plan.output_sizes, plan.output_strides).copy_(gradient)


def backward(
    gradient: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, wanted: Sequence[bool]
) -> Gradients:
    require_alike(x, weight, "weight")
    require_alike(x, gradient, "grad_output")
    x_gradient = weight_gradient = bias_gradient = None
    if wanted[0]:
        weights = weight.data_ptr()
        key = _key(BACKWARD_DATA, x, weight, False, geometry, weights)
        plan = cache.get(key) or _plans.create(key)
        gradient = _in_output_format(gradient, plan)
        x_gradient = x.new_empty_strided(plan.sizes, plan.strides)
        _launch(plan, x, x_gradient.data_ptr(), weights, 0, gradient.data_ptr())
    if wanted[1]:
        src = x.data_ptr()
        key = _key(BACKWARD_WEIGHTS, x, weight, wanted[2], geometry, src)
        plan = cache.get(key) or _plans.create(key)
        gradient = _in_output_format(gradient, plan)
        weight_gradient = x.new_empty_strided(plan.sizes, plan.strides)
        offsets = 0
        if wanted[2]:
            bias_gradient = x.new_empty(plan.output_sizes[1])
            offsets = bias_gradient.data_ptr()
        _launch(plan, x, src, weight_gradient.data_ptr(), offsets, gradient.data_ptr())
    elif wanted[2]:
        bias_gradient = gradient.sum([0, *range(2, gradient.dim())])
    return x_gradient, weight_gradient, bias_gradient


def backward_keys(key: Key, x: Tensor, weight: Tensor, bias: Tensor | None) -> Iterator[Key]:
    """Of the plans that `backward` will need for this forward call."""
    if x.requires_grad:
        yield Key(*_key(BACKWARD_DATA, x, weight, False, key.geometry, weight.data_ptr()))
    if weight.requires_grad:
        has_bias = bias is not None and bias.requires_grad
        yield Key(*_key(BACKWARD_WEIGHTS, x, weight, has_bias, key.geometry, x.data_ptr()))
