"""From one call of aten::convolution or its backward to the plan that the native kernels replay.

Nothing is kept that depends on a tensor's values. Where weights need packing, each run packs them into its
workspace, so they cannot be stale.
"""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from .. import _geometry, _native
from .._devices import open_device
from .._errors import Error, InputError
from .._geometry import Format, Geometry, Sizes
from .._native import Direction, Route
from .._problem import Problem, first_of_layer
from . import _background, _log, _policy, _private

# As the kernels hand a call over. The third tensor is the bias, or backward the output's gradient.
Tensors: TypeAlias = tuple[Tensor, Tensor, Tensor | None]
Wanted: TypeAlias = Sequence[bool] | None  # backward, which gradients

# The slots by which a plan names the call's tensors and its results.
_NONE, _INPUT, _WEIGHT, _THIRD, _FIRST_RESULT, _SECOND_RESULT, _THIRD_RESULT = range(-1, 6)


class Key(NamedTuple):
    """All that one convolution depends on."""

    direction: Direction
    device: str
    threads: int | None
    x: Format
    weight: Format
    bias: Format | None
    y: Format
    geometry: Geometry
    alignment: int
    tf32: bool


class Outline(NamedTuple):
    """A plan before anything is compiled."""

    buffers: list[_native.Buffer]
    steps: list[tuple[Key, tuple[int, int, int, int]]]  # with the slots of src, weights, bias and dst


class _Declined(Exception):
    """Says why PyTorch's kernel takes a call."""


table = _native.TuningTable()


def describe(key: Key) -> _native.Description:
    description = _geometry.describe(key.x, key.weight, key.bias, key.y, key.geometry, key.alignment)
    description.direction = key.direction
    description.math = _native.MathMode.tf32 if key.tf32 else _native.MathMode.strict
    return description


@functools.lru_cache(maxsize=8192)
def convolution_of(key: Key | Problem) -> _native.Convolution:
    if isinstance(key, Problem):
        return key.create(table)
    return _native.Convolution(open_device(key.device, key.threads), describe(key), table, False)


def extend_table(entries: _native.TuningTable) -> None:
    _background.finish()
    table.merge(entries)
    first_of_layer.cache_clear()
    convolution_of.cache_clear()
    _native.forget_fused_plans()
    _native.forget_plans()


@functools.cache
def set_hooks() -> None:
    """Gives the native kernels what they ask of Python."""
    _native.set_hooks(
        plan,
        order_of_results,
        _private.allows_tf32,
        _private.running_node,
        _private.wrap_tensor,
        _private.unwrap_tensor,
        _private.set_frame_hook,
    )


def problem_text(x: Tensor, weight: Tensor, arguments: Sequence[Any]) -> str:
    stride, _, dilation, transposed, _, groups = arguments
    parts = ["x".join(map(str, x.shape)), "*T" if transposed else "*", "x".join(map(str, weight.shape))]
    for letter, values in (("s", stride), ("d", dilation), ("g", [groups])):
        if max(values, default=1) > 1:
            parts.append(letter + ",".join(map(str, values if len(set(values)) > 1 else values[:1])))
    return " ".join(parts)


def _format_of(tensor: Tensor) -> Format:
    return Format(_policy.TYPES[tensor.dtype], tuple(tensor.shape), tensor.stride())


def _dense(like: Format, sizes: Sizes, channels_last: bool) -> Format:
    return Format(like.type, sizes, _geometry.dense_strides(sizes, channels_last))


def _alignment(*tensors: Tensor | None) -> int:
    return min(_geometry.alignment_of(one.data_ptr()) for one in tensors if one is not None)


def _gives_channels_last(tensors: Tensors, arguments: Sequence[Any]) -> bool | None:
    """Of a forward call; None if PyTorch refuses it."""
    try:
        with _private.without_torch_function():
            return _private.gives_channels_last(*tensors, arguments)
    except (RuntimeError, ValueError):
        return None


def order_of_results(tensors: Tensors, arguments: Sequence[Any]) -> bool | None:
    """All that the kernels ask about new sizes of a known layer. After None they call `plan`, which logs."""
    return None if _log.is_on() else _gives_channels_last(tensors, arguments)


def _forward_key(tensors: Tensors, arguments: Sequence[Any], route: Route) -> tuple[Key, bool]:
    """Also says whether the results are channels-last. Whatever PyTorch might refuse is declined."""
    x, weight, bias = tensors
    if reason := _policy.inability(x.device, x.dtype):
        raise _Declined(reason)
    if any(one is not None and (one.dtype, one.device) != (x.dtype, x.device) for one in tensors):
        raise _Declined("its tensors differ in type or device")
    channels_last = _gives_channels_last(tensors, arguments)
    if channels_last is None:
        raise _Declined("PyTorch refuses its arguments")
    geometry = _geometry.make_geometry(weight.shape, *arguments)
    sizes = _geometry.output_sizes(x.shape, weight.shape, geometry)
    limits = map(max, geometry.stride, geometry.dilation) if geometry.transposed else [1] * (x.dim() - 2)
    if any(not 0 <= extra < limit for extra, limit in zip(geometry.output_padding, limits, strict=True)):
        raise _Declined("its output_padding is out of range")
    if 0 in (*x.shape, *weight.shape):
        raise _Declined("it is empty")
    tf32 = x.is_cuda and x.dtype is torch.float32 and _private.allows_tf32()
    if route is Route.preferred and (
        reason := _policy.disadvantage(x.device, x.dtype, tf32, weight.shape, geometry.groups)
    ):
        raise _Declined(reason)
    formats = _format_of(x), _format_of(weight), None if bias is None else _format_of(bias)
    y = _dense(formats[0], sizes, channels_last)
    threads = None if x.is_cuda else torch.get_num_threads()
    key = Key(Direction.forward, str(x.device), threads, *formats, y, geometry, _alignment(*tensors), tf32)
    return key, channels_last


def _is_in_format(gradient: Tensor, y: Format) -> bool:
    axes = zip(y.sizes, gradient.stride(), y.strides, strict=True)
    return _alignment(gradient) == 16 and all(size == 1 or have == want for size, have, want in axes)


def _backward_outline(tensors: Tensors, forward: Key, channels_last: bool, wanted: Sequence[bool]) -> Outline:
    x, weight, gradient = tensors
    y = forward.y
    outline = Outline([], [])

    def add_buffer(slot: int, sizes: Sizes) -> Format:
        last = channels_last and len(sizes) > 1
        outline.buffers.append(_native.Buffer(slot, sizes, last))
        return _dense(y, sizes, last)

    if gradient is not None:
        if (gradient.shape, gradient.dtype, gradient.device) != (y.sizes, x.dtype, x.device):
            raise _Declined("grad_output is unlike the output")
        # A gradient may come in any format, or with stride 0. One copy spares a slow kernel for each.
        if not _is_in_format(gradient, y):
            add_buffer(_THIRD, y.sizes)
    if wanted[0]:
        of_x = add_buffer(_FIRST_RESULT, forward.x.sizes)
        key = forward._replace(direction=Direction.backward_data, x=of_x, alignment=_alignment(weight))
        outline.steps.append((key, (_FIRST_RESULT, _WEIGHT, _NONE, _THIRD)))
    if wanted[1] or wanted[2]:
        key, source = forward._replace(direction=Direction.backward_weights, alignment=_alignment(x)), _INPUT
        sizes = forward.weight.sizes
        if not wanted[1]:
            # The bias's gradient comes with a weight's, so take the cheapest: one tap for each channel.
            sizes, source = (y.sizes[1], *[1] * (len(sizes) - 1)), _THIRD
            pointwise = _geometry.make_geometry(sizes, 1, 0, 1, False, 0, sizes[0])
            key = key._replace(x=y, geometry=pointwise, alignment=16)
        key = key._replace(
            weight=add_buffer(_SECOND_RESULT, sizes),
            bias=add_buffer(_THIRD_RESULT, y.sizes[1:2]) if wanted[2] else None,
        )
        outline.steps.append((key, (source, _SECOND_RESULT, _THIRD_RESULT if wanted[2] else _NONE, _THIRD)))
    return outline


def _call_text(tensors: Tensors, arguments: Sequence[Any], wanted: Wanted) -> str:
    x, weight, _ = tensors
    direction = "forward" if wanted is None else "backward"
    return f"{direction} {problem_text(x, weight, arguments)}, {x.dtype} on {x.device},"


def outline_of(tensors: Tensors, arguments: Sequence[Any], wanted: Wanted, route: Route) -> Outline | None:
    """None if the call is PyTorch's. `arguments` are the operator's, from `stride` to `groups`. Backward,
    None for the gradient stands for one in the output's format."""
    if route is Route.pytorch:
        return None
    with _private.without_torch_function():
        text = _call_text(tensors, arguments, wanted)
        try:
            key, last = _forward_key(tensors if wanted is None else (*tensors[:2], None), arguments, route)
            if wanted is None:
                slots = (_INPUT, _WEIGHT, _THIRD if key.bias else _NONE, _FIRST_RESULT)
                outline = Outline([_native.Buffer(_FIRST_RESULT, key.y.sizes, last)], [(key, slots)])
            else:
                outline = _backward_outline(tensors, key, last, wanted)
        except (_Declined, InputError) as reason:
            _log.note(f"{text} stays with PyTorch: {reason}")
            return None
    cause = "the process is enabled" if route is Route.preferred else "it was asked for"
    _log.note(f"{text} goes to convjit: {cause}")
    return outline


def gradient_keys(tensors: Tensors, arguments: Sequence[Any], route: Route) -> list[Key]:
    """Of the backward call that would follow this forward call."""
    with _private.without_torch_function():
        learning = [tensor is not None and tensor.requires_grad for tensor in tensors]
    outline = outline_of((*tensors[:2], None), arguments, learning, route) if any(learning) else None
    return [key for key, _ in outline.steps] if outline else []


def plan(tensors: Tensors, arguments: Sequence[Any], wanted: Wanted, route: Route) -> _native.Plan | None:
    """What the kernels call for each kind of call that they have not seen."""
    outline = outline_of(tensors, arguments, wanted, route)
    if outline is None:
        return None
    if wanted is None and torch.is_grad_enabled():
        _background.start(convolution_of, gradient_keys(tensors, arguments, route))
    try:
        steps = [_native.Step(convolution_of(key), slots) for key, slots in outline.steps]
    except Error as error:
        with _private.without_torch_function():
            _log.note(f"{_call_text(tensors, arguments, wanted)} stays with PyTorch after all: {error}")
        # A problem past the limits is no fault, but a missing compiler should not go unnoticed.
        if not isinstance(error, InputError):
            warnings.warn(f"a convolution stays with PyTorch, since convjit failed: {error}", stacklevel=2)
        return None
    return _native.Plan(outline.buffers, steps)
