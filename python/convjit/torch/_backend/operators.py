"""The operators that stand for a fused convolution and for a weight gradient in a compiled graph.

All that is not a tensor is in one argument, the JSON of a `Fusion`, so that a cached graph needs no state. A
weight gradient takes the output's gradient as its last operand, and the weight only for its shape. Its
results are the gradients of the weight and perhaps of the bias.
"""

import functools
import itertools
import json
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from ... import _geometry, _native
from ..._geometry import Format, Geometry, Sizes
from ..._problem import Around, Problem
from .. import _plans, _policy, _private
from . import frozen
from .editor import aten, is_one, shape_of, value_of
from .frames import VIEWS

_NONE = -1  # the place of a tensor that a call does not have


class Result(NamedTuple):
    dtype: str
    axes: Sizes = ()  # that it reduces over
    groups: int = 0


class Fusion(NamedTuple):
    geometry: Geometry
    results: tuple[Result, ...] = ()
    after: str = ""
    before: str = ""
    before_tensors: int = 0  # So many of the operands are those of `before`, and the rest those of `after`.
    axis: int = 1  # along which the segments of x follow one another
    padding_mode: str = "zeros"
    upsample: Sizes = (1,)
    exact_sizes: bool = False  # They never change, so the kernels are made for them alone.
    winograd: bool = False  # is allowed
    weights_last: bool | None = None  # of a weight gradient alone: whether it is channels-last
    packs_weights: bool = False  # They are constants, which are packed once.

    @property
    def text(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    def input_shape(self, segments: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        shape = list(segments[0])
        shape[self.axis] = sum(one[self.axis] for one in segments)
        return tuple(shape)

    def output_shape(self, x: Sequence[Any], weight: Sequence[Any]) -> tuple[Any, ...]:
        """It makes no comparison, so symbolic sizes get no guard."""
        stride, padding, dilation, transposed, extra, groups = self.geometry
        shape = [x[0], weight[1] * groups if transposed else weight[0]]
        for i, step in enumerate(stride):
            size = x[2 + i] * self.upsample[i % len(self.upsample)]
            lost = dilation[i] * (weight[2 + i] - 1) + 1 - sum(padding[i :: len(stride)])
            shape.append((size - 1) * step + lost + extra[i] if transposed else (size - lost) // step + 1)
        return tuple(shape)

    def result_layouts(self, segments: Sequence[Sequence[Any]], weight: Sequence[Any]) -> list["Layout"]:
        """Pointwise results are channels-last."""
        whole = self.output_shape(self.input_shape(segments), weight)
        if self.weights_last is not None:
            shapes = [(weight, self.weights_last), (whole[1:2], False)]
            return [_dense(one.dtype, *shape) for one, shape in zip(self.results, shapes, strict=False)]
        layouts = []
        for dtype, axes, groups in self.results:
            sizes = [1 if axis in axes else size for axis, size in enumerate(whole)]
            sizes[1] = groups or sizes[1]
            layouts.append(_dense(dtype, sizes, not axes))
        return layouts


Layout = tuple[torch.dtype, Sequence[Any], Sequence[Any]]  # with sizes and strides


def _dense(dtype: str, sizes: Sequence[Any], channels_last: bool) -> Layout:
    order = [0, *range(2, len(sizes)), 1] if channels_last else range(len(sizes))
    strides, step = [0] * len(sizes), 1
    for axis in reversed(order):
        strides[axis], step = step, step * sizes[axis]
    return getattr(torch, dtype), sizes, strides


def result_like(node: fx.Node, axes: Sizes = (), groups: int = 0) -> Result:
    return Result(str(value_of(node).dtype).removeprefix("torch."), axes, groups)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


@functools.lru_cache(maxsize=8192)
def parse(text: str) -> Fusion:
    geometry, results, *rest = _tuples(json.loads(text))
    return Fusion(Geometry(*geometry), tuple(Result(*one) for one in results), *rest)


class Call(NamedTuple):
    """All that a call's plan depends on."""

    text: str
    device: torch.device
    threads: int | None
    tf32: bool
    alignment: int
    x: tuple[Layout, ...]
    weight: Layout
    bias: Layout | None
    operands: tuple[Layout, ...]


def _layout_of(tensor: Tensor) -> Layout:
    return tensor.dtype, tensor.shape, tensor.stride()


def _format(dtype: torch.dtype, sizes: Sequence[int], strides: Sequence[int]) -> Format:
    return Format(
        _native.Type.uint8 if dtype == torch.bool else _policy.TYPES[dtype], tuple(sizes), tuple(strides)
    )


def setting_of(x: Tensor) -> tuple[torch.device, int | None, bool]:
    on_gpu = x.is_cuda
    tf32 = on_gpu and x.dtype is torch.float32 and _private.allows_tf32()
    return x.device, None if on_gpu else torch.get_num_threads(), tf32


def key_of(call: Call) -> tuple[Problem, list[Layout]]:
    """With the layouts of the results."""
    fusion, device = parse(call.text), str(call.device)
    segments, operands = (tuple(_format(*one) for one in some) for some in (call.x, call.operands))
    x, weight, bias = segments[0], _format(*call.weight), call.bias and _format(*call.bias)
    layouts = fusion.result_layouts([one.sizes for one in segments], weight.sizes)
    results, direction = [_format(*one) for one in layouts], _native.Direction.forward
    if len(segments) > 1:
        sizes = fusion.input_shape([one.sizes for one in segments])
        x = Format(x.type, sizes, _geometry.dense_strides(sizes, True))
    if fusion.weights_last is not None:
        direction, y, operands = _native.Direction.backward_weights, operands[-1], operands[:-1]
        weight, bias = results.pop(0), results.pop() if results else None
    elif fusion.results[0].axes:
        sizes = fusion.output_shape(x.sizes, weight.sizes)
        y = Format(x.type, sizes, _geometry.dense_strides(sizes, True))
    else:
        y = results.pop(0)
    problem = Problem(
        device,
        call.threads,
        x,
        weight,
        bias,
        y,
        fusion.geometry,
        call.alignment,
        (),
        (),
        _native.MathMode.tf32 if call.tf32 else _native.MathMode.strict,
        _native.Algorithm.auto if fusion.winograd else _native.Algorithm.direct,
        _native.PaddingMode[fusion.padding_mode],
        fusion.upsample,
        Around(
            fusion.axis,
            segments if len(segments) > 1 else (),
            fusion.before,
            operands[: fusion.before_tensors],
        ),
        Around(1, (), fusion.after, operands[fusion.before_tensors :], tuple(results)),
        fusion.exact_sizes,
        direction,
        fusion.packs_weights,
    )
    return problem, layouts


def _call_of(
    text: str, x: Sequence[Tensor], weight: Tensor, bias: Tensor | None, operands: Sequence[Tensor]
) -> Call:
    alignment = _geometry.alignment_of(
        functools.reduce(operator.or_, [one.data_ptr() for one in x], weight.data_ptr())
    )
    layouts = tuple(map(_layout_of, x)), _layout_of(weight), None if bias is None else _layout_of(bias)
    return Call(text, *setting_of(x[0]), alignment, *layouts, tuple(map(_layout_of, operands)))


def _allocate(layouts: Sequence[Any], device: torch.device) -> list[Tensor]:
    return [
        torch.empty_strided(sizes, strides, dtype=dtype, device=device) for dtype, sizes, strides in layouts
    ]


def _plan(
    text: str, x: list[Tensor], weight: Tensor, bias: Tensor | None, operands: list[Tensor]
) -> tuple[_native.FusedPlan, list[Tensor]]:
    """With this call's results, and last its workspace."""
    fusion, (problem, layouts) = parse(text), key_of(_call_of(text, x, weight, bias, operands))
    convolution, places = _plans.convolution_of(problem), itertools.count()
    segments, (weights, of_bias), read, further = (
        list(itertools.islice(places, count)) for count in (len(x), 2, len(operands), len(layouts))
    )
    src = segments.pop() if len(x) == 1 else _NONE
    if fusion.weights_last is not None:
        slots = src, further.pop(0), further.pop() if further else _NONE, read.pop()
    else:
        slots = src, weights, of_bias, _NONE if fusion.results[0].axes else further.pop(0)
    pack = functools.partial(frozen.packed, problem, convolution) if problem.packs_weights else None
    room = convolution.workspace_bytes and convolution.workspace_bytes + _geometry.WORKSPACE_ALIGNMENT
    made = _allocate([*layouts, (torch.uint8, [room], [1])], weight.device)
    return _native.FusedPlan(convolution, slots, read, further, segments, pack), made


def _fake(text: str, x: list[Tensor], weight: Tensor, *_: Any) -> list[Tensor]:
    return _allocate(parse(text).result_layouts([one.shape for one in x], weight.shape), weight.device)


def views_an_input(node: fx.Node) -> bool:
    while node.target in VIEWS or node.target in (aten.slice.Tensor, aten.select.int):
        node = node.all_input_nodes[0]
    return node.op in ("placeholder", "get_attr")


def tensors_of(node: fx.Node) -> tuple[list[fx.Node], fx.Node, fx.Node | None, list[fx.Node]]:
    """x's segments, the weight, the bias and the operands of either operator."""
    arguments: Any = node.args[1:]
    x, weight, bias, operands = arguments
    return x, weight, bias, operands


def channels_last_arguments(node: fx.Node) -> list[fx.Node]:
    """The activations that the graph computes. Its own inputs are read where they lie."""
    x, _, _, operands = tensors_of(node)
    has_both = [
        one
        for one in x + operands
        if not is_one(shape_of(one)[1]) and not all(map(is_one, shape_of(one)[2:]))
    ]
    return [one for one in has_both if not views_an_input(one)]


def _define(name: str) -> Any:
    _library.define(
        f"{name}(str fusion, Tensor[] x, Tensor weight, Tensor? bias, Tensor[] operands) -> Tensor[]"
    )
    defined = getattr(torch.ops.convjit, name).default
    for key in ("CPU", "CUDA"):
        _library.impl(defined, functools.partial(_native.run_fused, _plan), key)
    torch.library.register_fake(defined, _fake, lib=_library)
    _private.ask_inductor_for_channels_last(defined, channels_last_arguments)
    return defined


_plans.set_hooks()
_library = torch.library.Library("convjit", "FRAGMENT")
FUSED = _define("_fused")
WEIGHT_GRADIENT = _define("_weight_gradient")
OPERATORS = FUSED, WEIGHT_GRADIENT
