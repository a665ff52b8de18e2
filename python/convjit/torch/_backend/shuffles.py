"""Turns a convolution and a pixel shuffle by r into one transposed convolution of stride r.

Each of the shuffle's groups of channels is one phase of that layer, so the products are the same. The result
is then written where it belongs, and whatever follows the shuffle can be fused as after any other layer.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import fx

from .editor import Editor, UnfusableError, arguments_of, aten, calls, is_static, prims, shape_of, value_of
from .frames import VIEWS, Frame, Space
from .layers import geometry_of
from .primitives import RULES

_MOST_BIASED_PHASES = 4  # A bias takes one of the formula's tensors for each.


def _followers(space: Space, convolution: fx.Node) -> Iterator[tuple[fx.Node, dict[fx.Node, Frame]]]:
    """Each node that alone leads on from the result, with the views and functions of it alone up to there."""
    frames, waiting = {convolution: space.frame}, set(convolution.users)
    while waiting:
        node = min(waiting)
        sources = node.all_input_nodes[: 1 if node.target in VIEWS else None]
        if not (node.target in VIEWS or node.target in RULES) or not frames.keys() >= {*sources}:
            return
        frame, *others = {frames[one] for one in sources}
        if others:
            return
        frames[node] = space.after(node, frame) if node.target in VIEWS else frame
        waiting.remove(node)
        if not waiting:
            yield node, frames
        waiting |= {*node.users}


def _factors(space: Space, frame: Frame) -> list[int] | None:
    """By which each axis of pixels has taken in a digit of the channels, if the frame is a shuffle's."""
    if len(frame) != len(space.frame) or frame[0] != space.frame[0]:
        return None
    taken = [dim[len(own) :] for dim, own in zip(frame[2:], space.frame[2:], strict=True)]
    keeps_pixels = all(dim[: len(own)] == own for dim, own in zip(frame[2:], space.frame[2:], strict=True))
    digits = [*frame[1], *itertools.chain(*taken)]
    if (
        not keeps_pixels
        or any(one.axis != 1 for one in digits)
        or digits != sorted(digits, key=lambda one: one.order)
    ):
        return None
    return [math.prod(one.count[0] for one in some) for some in taken] if any(taken) else None


def _phase_weights(editor: Editor, weight: fx.Node, factors: Sequence[int]) -> fx.Node:
    outputs, inputs, *taps = shape_of(weight)
    rank, channels = len(taps), outputs // math.prod(factors)
    weight = editor.call(prims.rev.default, weight, list(range(2, 2 + rank)))
    weight = editor.reshape(weight, [channels, *factors, inputs, *taps])
    # In memory, the input channels are innermost.
    weight = editor.permute(
        weight, [0, *(dim for i in range(rank) for dim in (2 + rank + i, 1 + i)), 1 + rank]
    )
    weight = editor.add(aten.clone.default, weight, memory_format=torch.contiguous_format)
    weight = editor.reshape(weight, [channels, *(n * r for n, r in zip(taps, factors, strict=True)), inputs])
    return editor.permute(weight, [1 + rank, *range(1 + rank)])


def _with_bias(editor: Editor, y: fx.Node, bias: fx.Node, factors: Sequence[int]) -> fx.Node:
    """`bias` is [channels, *factors], and the factors are those of the last axes of `y`."""
    shape, axis = shape_of(y), len(shape_of(y)) - len(factors)
    if not factors:
        return editor.add(aten.add.Tensor, y, editor.reshape(bias, [shape[1], *[1] * (len(shape) - 2)]))
    options = {
        "start": 0,
        "step": 1,
        "dtype": torch.int64,
        "device": value_of(y).device,
        "requires_grad": False,
    }
    pixels = editor.add(prims.iota.default, editor.size_node(shape[axis]), **options)
    phases = editor.add(aten.remainder.Scalar, pixels, factors[0])
    phases = editor.reshape(phases, [shape[axis], *[1] * (len(factors) - 1)])
    made, *others = (
        _with_bias(editor, y, editor.add(aten.select.int, bias, 1, phase), factors[1:])
        for phase in range(factors[0])
    )
    for phase, other in enumerate(others, 1):
        made = editor.add(aten.where.self, editor.add(aten.eq.Scalar, phases, phase), other, made)
    return made


def _transposed(editor: Editor, node: fx.Node, factors: list[int]) -> fx.Node:
    given, geometry, rank = arguments_of(node), geometry_of(editor, node), len(factors)
    weight, bias = given["weight"], given["bias"]
    padding = [
        (n - 1 - pad) * r for n, pad, r in zip(shape_of(weight)[2:], geometry.padding, factors, strict=False)
    ]
    is_plain = not geometry.transposed and max(*geometry.stride, *geometry.dilation, geometry.groups) == 1
    if not is_plain or min(padding) < 0 or (bias and math.prod(factors) > _MOST_BIASED_PHASES):
        raise UnfusableError("no transposed layer does the same")
    rest = factors, padding, [1] * rank, True, [0] * rank, 1
    y = editor.add(
        aten.convolution.default, given["input"], _phase_weights(editor, weight, factors), None, *rest
    )
    return _with_bias(editor, y, editor.reshape(bias, [shape_of(y)[1], *factors]), factors) if bias else y


def _convert(editor: Editor, convolution: fx.Node) -> None:
    space = Space(editor, shape_of(convolution))
    for last, frames in _followers(space, convolution):
        if factors := _factors(space, frames[last]):
            made = {convolution: _transposed(editor, convolution, factors)}
            for node in list(frames)[1:]:
                if node.target in VIEWS or node.target is aten.clone.default:
                    made[node] = made[node.all_input_nodes[0]]
                else:
                    made[node] = editor.add(
                        node.target, *fx.map_arg(node.args, made.__getitem__), **node.kwargs
                    )
            last.replace_all_uses_with(made[last])
            return


def convert_shuffles(editor: Editor) -> None:
    for node in calls(editor.graph, aten.convolution.default):
        editor.anchor = node
        if is_static(arguments_of(node)["weight"]):
            with contextlib.suppress(UnfusableError):
                _convert(editor, node)
