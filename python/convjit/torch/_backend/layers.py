"""Which of a graph's convolutions the back end takes, and which nodes exist only for their sake."""

from collections.abc import Collection
from typing import Any

import torch
from torch import fx

from ..._geometry import Geometry
from .. import _log, _policy
from .editor import EXAMPLE, Editor, UnfusableError, arguments_of, aten, shape_of, value_of
from .frames import VIEWS
from .operators import OPERATORS, setting_of, tensors_of
from .primitives import RULES
from .remaps import MOVES

STORED_INPUT = "convjit_stored_input"  # in the meta of a convolution that is to take no work before it


def report(name: str, text: str) -> None:
    _log.note(f"backend: {name} {text}")


def geometry_of(editor: Editor, node: fx.Node) -> Geometry:
    """Of a convolution or its backward. It raises an UnfusableError for one that stays with PyTorch."""
    given = arguments_of(node)
    x, weight = value_of(given["input"]), value_of(given["weight"])
    sizes = [editor.at(size, EXAMPLE) for size in weight.shape]
    groups = editor.constant(given["groups"])
    reason = _policy.inability(x.device, x.dtype)
    if reason := reason or _policy.disadvantage(x.device, x.dtype, setting_of(x)[2], sizes, groups):
        raise UnfusableError(reason)
    tensors = [value for value in map(value_of, node.all_input_nodes) if isinstance(value, torch.Tensor)]
    if any((one.dtype, one.device) != (x.dtype, x.device) for one in tensors) or x.dim() != weight.dim():
        raise UnfusableError("its tensors differ in type, device or rank")
    if any(0 in editor.elements(one.shape) for one in tensors):
        raise UnfusableError("it is empty")

    def per_axis(name: str) -> tuple[int, ...]:
        repeats: int = (x.dim() - 2) // len(given[name])
        return tuple(map(editor.constant, given[name])) * repeats

    stride, padding, dilation, extra = map(per_axis, ("stride", "padding", "dilation", "output_padding"))
    return Geometry(stride, padding * 2, dilation, given["transposed"], extra, groups)


def takes_as_input(user: fx.Node, node: fx.Node) -> bool:
    """Whether `user` is a convolution that could compute `node` as its input, and reads it only so."""
    if user.target in OPERATORS:
        _, weight, bias, operands = tensors_of(user)
        return node not in (weight, bias, *operands) and STORED_INPUT not in user.meta
    return (
        user.target is aten.convolution.default
        and node not in user.args[1:]
        and STORED_INPUT not in user.meta
    )


def nodes_for_convolutions(graph: fx.Graph, stored: Collection[fx.Node] = ()) -> set[fx.Node]:
    """Those that nobody would need if convolutions computed their own inputs."""
    found: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        if (
            (node.target in RULES or node.target in VIEWS or node.target in MOVES)
            and node not in stored
            and all(user in found or takes_as_input(user, node) for user in node.users)
        ):
            found.add(node)
    return found


def shape_text(editor: Editor, node: Any) -> str:
    return "x".join(str(editor.at(size, EXAMPLE)) for size in shape_of(node))
