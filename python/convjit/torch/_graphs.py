"""Notes on a traced graph's convolutions that say who is to run them, and the choice that follows from those.

A note is `node.meta["custom"]["convjit"]`, True or False. It changes no graph's code, and stays with the node
through torch.export.
"""

import re
from collections.abc import Iterator
from typing import Any

from torch import Tensor, fx

from .. import _native
from .._native import Route
from . import _log

# Functions and operators, of which the latter end in their overload's name.
_CONVOLUTION = re.compile(r"(_?convolution(_mode|_backward)?|conv(_transpose)?[123]d)(\.\w+)?")
_ANY_SIZE = -1


def route_of(to_convjit: bool | None) -> Route:
    return Route.default if to_convjit is None else Route.convjit if to_convjit else Route.pytorch


def _is_convolution(node: fx.Node) -> bool:
    return node.op == "call_function" and bool(_CONVOLUTION.fullmatch(getattr(node.target, "__name__", "")))


def _convolutions_backward(graph: fx.Graph | None) -> Iterator[fx.Node]:
    return filter(_is_convolution, reversed(graph.nodes) if graph else ())


def last_convolution(graph: fx.Graph | None) -> str:
    return next((node.name for node in _convolutions_backward(graph)), "")


def note_choice(graph: fx.Graph | None, earlier: str, to_convjit: bool) -> None:
    """For the convolutions after the one named `earlier`, unless an inner scope has chosen."""
    for node in _convolutions_backward(graph):
        if node.name == earlier:
            break
        node.meta["custom"] = {"convjit": to_convjit, **node.meta.get("custom", {})}


def _route_of_node(node: fx.Node) -> Route:
    is_our_operator = getattr(node.target, "__module__", "").endswith("ops.convjit")
    return route_of(True if is_our_operator else node.meta.get("custom", {}).get("convjit"))


def _pattern_of(node: fx.Node) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The sizes of the input and the weight, as the kernels will see them."""
    arguments: list[Any] = [
        *node.args,
        *(node.kwargs[name] for name in ("input", "weight") if name in node.kwargs),
    ]
    first = 1 if "backward" in getattr(node.target, "__name__", "") else 0
    examples: list[Tensor] = [one.meta["example_value"] for one in arguments[first : first + 2]]
    x, weight = (
        tuple(size if isinstance(size, int) else _ANY_SIZE for size in one.shape) for one in examples
    )
    return (1,) * (len(weight) - len(x)) + x, weight


def choice_for(module: fx.GraphModule) -> _native.Choice | None:
    """For one of Dynamo's graphs, with those inside it. None if no convolution has a note."""
    graphs = [inner.graph for inner in module.modules() if isinstance(inner, fx.GraphModule)]
    routes = {node: _route_of_node(node) for graph in graphs for node in _convolutions_backward(graph)}
    kinds = set(routes.values())
    if kinds <= {Route.default}:
        return None
    if len(kinds) == 1:
        return _native.Choice(kinds.pop(), [])
    # Compiled code tells the kernels only the sizes. Where those are the same, PyTorch's claim comes first.
    rules: dict[Any, Route] = {}
    for node, route in sorted(routes.items(), key=lambda item: item[1].value):
        pattern = _pattern_of(node)
        if rules.setdefault(pattern, route) is not route and route is Route.convjit:
            _log.note(
                f"a compiled layer of the sizes {pattern} follows one of the same that is not converted"
            )
    return _native.Choice(Route.default, [_native.Rule(x, w, route) for (x, w), route in rules.items()])
