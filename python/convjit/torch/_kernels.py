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
Parameters: TypeAlias = tuple[Tensor, Tensor | None]  # weight and bias
# Gets the input, the parameters that the kernel would use, and those that the gradients go to.
StandIn: TypeAlias = Callable[[Key, Tensor, Parameters, Parameters], Tensor]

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


def _layer(x: Tensor, weight: Tensor, geometry: Geometry, addresses: int) -> tuple[Any, ...]:
    """The fields of a `Key` that all directions share."""
    dtype = x.dtype
    tf32 = dtype is torch.float32 and x.is_cuda and _allows_tf32()
    aligned = alignment_of(addresses) if addresses & 15 else 16
    return x.device, dtype, x.shape, x.stride(), weight.shape, weight.stride(), geometry, aligned, tf32


def _launch(like: Tensor, workspace_bytes: int, *runs: tuple[Plan, int, int, int, int]) -> None:
    """A run is a plan and the addresses of src, weights, bias and dst. They use the workspace in turn."""
    stream = start = 0
    if like.is_cuda:
        stream = _current_stream(like.get_device())
        if stream and torch.cuda.is_current_stream_capturing():
            _plans.captured.update(run[0] for run in runs)
    if workspace_bytes:
        # It may be freed while the kernel runs: the allocator reuses it only for later work on the stream.
        workspace = like.new_empty(workspace_bytes + WORKSPACE_ALIGNMENT, dtype=torch.uint8)
        start = workspace.data_ptr()
        start += -start % WORKSPACE_ALIGNMENT
    for plan, src, weights, bias, dst in runs:
        plan.convolution.run(stream, start, src, weights, bias, dst, (), ())


def forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, unrounded: Parameters | None = None
) -> Tensor:
    """`unrounded` are the parameters that `weight` and `bias` stand for, which only a stand-in looks at."""
    require_alike(x, weight, "weight")
    src, weights, offsets = x.data_ptr(), weight.data_ptr(), 0
    bias_layout: Any = False
    if bias is not None:
        require_alike(x, bias, "bias")
        offsets, bias_layout = bias.data_ptr(), (bias.shape, bias.stride())
    key: tuple[Any, ...] = (FORWARD, bias_layout, False) + _layer(
        x, weight, geometry, src | weights | offsets
    )
    if (stand_in := _thread.stand_in) is not None:
        with replaced_by(None):
            return stand_in(Key(*key), x, (weight, bias), unrounded or (weight, bias))
    plan = cache.get(key) or _plans.create(key)
    y = x.new_empty_strided(plan.sizes, plan.strides)
    _launch(x, plan.workspace_bytes, (plan, src, weights, offsets, y.data_ptr()))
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
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    geometry: Geometry,
    wanted: Sequence[bool],
    wide: bool = False,
) -> Gradients:
    """With `wide`, the gradients of weight and bias are float32."""
    require_alike(x, weight, "weight")
    require_alike(x, gradient, "grad_output")
    x_gradient = weight_gradient = bias_gradient = None
    src, weights = x.data_ptr(), weight.data_ptr()
    layer = _layer(x, weight, geometry, src | weights)
    dtype = torch.float32 if wide else layer[1]
    runs = []
    workspace_bytes = 0
    if wanted[0]:
        key = (BACKWARD_DATA, False, False) + layer
        plan = cache.get(key) or _plans.create(key)
        gradient = _in_output_format(gradient, plan)
        x_gradient = x.new_empty_strided(plan.sizes, plan.strides)
        workspace_bytes = plan.workspace_bytes
        runs.append((plan, x_gradient.data_ptr(), weights, 0, gradient.data_ptr()))
    if wanted[1]:
        key = (BACKWARD_WEIGHTS, wanted[2], wide) + layer
        plan = cache.get(key) or _plans.create(key)
        if not runs:
            gradient = _in_output_format(gradient, plan)
        weight_gradient = x.new_empty_strided(plan.sizes, plan.strides, dtype=dtype)
        offsets = 0
        if wanted[2]:
            bias_gradient = weight_gradient.new_empty(plan.output_sizes[1])
            offsets = bias_gradient.data_ptr()
        workspace_bytes = max(workspace_bytes, plan.workspace_bytes)
        runs.append((plan, src, weight_gradient.data_ptr(), offsets, gradient.data_ptr()))
    elif wanted[2]:
        bias_gradient = gradient.sum([0, *range(2, gradient.dim())], dtype=dtype)
    _launch(x, workspace_bytes, *runs)
    return x_gradient, weight_gradient, bias_gradient


def backward_keys(key: Key, x: Tensor, used: Parameters, learnt: Parameters) -> Iterator[Key]:
    """Of the plans that `backward` will need for the forward call that a stand-in was given."""
    layer = _layer(x, used[0], key.geometry, x.data_ptr() | used[0].data_ptr())
    weight, bias = learnt
    if x.requires_grad:
        yield Key(BACKWARD_DATA, False, False, *layer)
    if weight.requires_grad:
        yield Key(BACKWARD_WEIGHTS, bias is not None and bias.requires_grad, weight.dtype != x.dtype, *layer)
