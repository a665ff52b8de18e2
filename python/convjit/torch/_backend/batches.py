"""Gathers work that is too small for a kernel of its own, so that Inductor does it for all layers in one.

All of it is done again in each call, so nothing can be stale.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, fx

from .editor import Editor, aten, calls, is_static, prims, shape_of, value_of
from .frames import VIEWS
from .operators import FUSED, OPERATORS, tensors_of
from .primitives import RULES, fill_of

_MOST_ELEMENTS = 1 << 16  # of a vector
_LEAST_BATCH = 3


def _is_small(node: fx.Node) -> bool:
    value = value_of(node)
    return isinstance(value, Tensor) and is_static(node) and 0 < value.numel() <= _MOST_ELEMENTS


def _is_vector(node: fx.Node) -> bool:
    return _is_small(node) and sum(size > 1 for size in shape_of(node)) <= 1


def _batch(
    editor: Editor,
    nodes: Iterable[fx.Node],
    reads: Callable[[fx.Node], bool],
    order: Callable[[int], list[int]],
) -> None:
    """The users that `reads` names then get each node from its batch, laid out in `order` of its rank."""
    batches: dict[Any, list[fx.Node]] = defaultdict(list)
    for node in dict.fromkeys(nodes):
        batches[value_of(node).device, value_of(node).dtype].append(node)
    for batch in (one for one in batches.values() if len(one) >= _LEAST_BATCH):
        users = [[user for user in node.users if reads(user)] for node in batch]
        editor.anchor = min(user for some in users for user in some)
        orders = [order(len(shape_of(node))) for node in batch]
        flat = [
            editor.reshape(editor.permute(node, by), [value_of(node).numel()])
            for node, by in zip(batch, orders, strict=True)
        ]
        together = editor.add(aten._foreach_mul.Scalar, flat, 1)
        for number, (node, by) in enumerate(zip(batch, orders, strict=True)):
            made = editor.reshape(
                editor.add(operator.getitem, together, number), [shape_of(node)[dim] for dim in by]
            )
            made = editor.permute(made, [by.index(dim) for dim in range(len(by))])
            for user in users[number]:
                user.replace_input_with(node, made)


def _as_it_is(rank: int) -> list[int]:
    return list(range(rank))


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _rounded_weights(graph: fx.Graph) -> list[fx.Node]:
    """Those that autocast has rounded. The backward pass keeps them anyway, so making them early costs no
    memory."""
    weights = (tensors_of(node)[1] for node in calls(graph, FUSED))
    return [
        node
        for node in weights
        if node.target is prims.convert_element_type.default
        and node.all_input_nodes[0].op == "placeholder"
        and is_static(node)
        and graph.output_node() in node.users
    ]


def _operands(graph: fx.Graph) -> list[fx.Node]:
    """The scales and shifts that depend only on the graph's inputs."""
    is_computed: dict[fx.Node, bool] = {}  # for each node that is a pointwise function of those
    for node in graph.nodes:
        if node.op in ("placeholder", "get_attr") or fill_of(node) is not None:
            is_computed[node] = False
        elif (node.target in RULES or node.target in VIEWS) and is_computed.keys() >= {*node.all_input_nodes}:
            is_computed[node] = node.target in RULES or is_computed[node.all_input_nodes[0]]
    found = []
    for user in calls(graph, *OPERATORS):
        _, _, bias, operands = tensors_of(user)
        found += [one for one in (bias, *operands) if one and is_computed.get(one) and _is_small(one)]
    return [
        one
        for one in found
        if value_of(one).is_floating_point() and all(size == 1 for size in shape_of(one)[2:])
    ]


def _is_last(node: fx.Node) -> bool:
    return node.op == "output" or node.target is aten.copy_.default


def _outcomes(graph: fx.Graph) -> list[fx.Node]:
    """Vectors that nothing waits for, such as running statistics and the gradients of a norm's parameters."""
    return [
        node
        for node in graph.nodes
        if node.target in RULES
        and _is_vector(node)
        and len(shape_of(node)) <= 1
        and all(map(_is_last, node.users))
        if value_of(node).dtype.itemsize > 1
    ]


def batch_small_work(editor: Editor) -> None:
    _batch(editor, _rounded_weights(editor.graph), lambda _: True, _channels_last)
    _batch(editor, _operands(editor.graph), lambda user: user.target in OPERATORS, _as_it_is)
    _batch(editor, _outcomes(editor.graph), _is_last, _as_it_is)
