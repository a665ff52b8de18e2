"""Turns a matrix product over many rows into a convolution of one tap, if pointwise work follows it.

That is how ConvNeXt and its like spell their pointwise layers. The product is no faster as a convolution, but
its epilogue then spares a pass over the result.
"""

import contextlib

from torch import fx

from .editor import EXAMPLE, Editor, UnfusableError, arguments_of, aten, calls, shape_of, value_of
from .frames import VIEWS
from .layers import STORED_INPUT, geometry_of
from .primitives import COPIES, RULES

# A longer sum takes so much more time than the pass that the vendor's product is the safer choice.
_MOST_DEPTH = 1024
_LEAST_ROWS_PER_COLUMN = 2  # With fewer, the weights are most of the traffic.


def _has_pointwise_user(node: fx.Node) -> bool:
    return any(
        _has_pointwise_user(user) if user.target in VIEWS or user.target in COPIES else user.target in RULES
        for user in node.users
    )


def _convert(editor: Editor, node: fx.Node) -> None:
    x, weight = node.all_input_nodes[0], node.all_input_nodes[-1]
    given, bias = arguments_of(node), None
    if node.target is aten.addmm.default:
        bias, x, weight = given["self"], given["mat1"], given["mat2"]
        if (given["alpha"], given["beta"]) != (1, 1) or len(shape_of(bias)) != 1:
            return
    rows, depth, columns = (editor.at(size, EXAMPLE) for size in (*shape_of(x), shape_of(weight)[1]))
    suits = depth <= min(_MOST_DEPTH, columns) and rows >= _LEAST_ROWS_PER_COLUMN * columns
    is_by_rows = editor.at(value_of(x).stride(1), EXAMPLE) == 1
    if not suits or not is_by_rows or (bias and editor.at(shape_of(bias)[0], EXAMPLE) != columns):
        return
    x = editor.permute(editor.reshape(x, [1, *shape_of(x)]), [0, 2, 1])
    weight = editor.permute(editor.reshape(weight, [*shape_of(weight), 1]), [1, 0, 2])
    made = editor.add(aten.convolution.default, x, weight, bias, [1], [0], [1], False, [0], 1)
    geometry_of(editor, made)
    made.meta[STORED_INPUT] = True
    node.replace_all_uses_with(editor.reshape(editor.permute(made, [0, 2, 1]), shape_of(node)))


def convert_products(editor: Editor) -> None:
    for node in calls(editor.graph, aten.mm.default, aten.addmm.default):
        # PyTorch has a switch of its own for the precision of products in float32.
        if (value_of(node).dtype.itemsize == 2 or not value_of(node).is_cuda) and _has_pointwise_user(node):
            editor.anchor = node
            with contextlib.suppress(UnfusableError):
                _convert(editor, node)
