"""Splits a convolution's backward into its results. The input's gradient is a convolution itself, so the
rules that fuse a forward graph then fuse the backward one. The weight's gradient takes the bias's along, and
both are written in the type and layout of their parameters."""

import operator
from typing import Any

import torch
from torch import fx

from ... import _geometry
from .. import _private
from .editor import EXAMPLE, Editor, UnfusableError, arguments_of, aten, calls, prims, shape_of, value_of
from .layers import geometry_of, report
from .operators import WEIGHT_GRADIENT, Fusion, result_like


def _widened(node: fx.Node) -> fx.Node:
    """The conversion to float32 that alone uses `node`, or else `node`."""
    user = next(iter(node.users), node)
    converts = len(node.users) == 1 and user.target is prims.convert_element_type.default
    return (
        user
        if converts and (value_of(node).dtype.itemsize, value_of(user).dtype) == (2, torch.float32)
        else node
    )


def _is_channels_last(editor: Editor, result: fx.Node, weight: fx.Node) -> bool:
    asked = next((user for user in result.users if user.target is _private.force_stride_order()), weight)
    sizes, strides = (
        [editor.at(n, EXAMPLE) for n in some] for some in (shape_of(asked), value_of(asked).stride())
    )
    return _geometry.is_channels_last(sizes, strides)


def _bias_gradient(gradient: fx.Node) -> fx.Node | None:
    others = [0, *range(2, len(shape_of(gradient)))]
    for user in gradient.users:
        given = arguments_of(user) if user.target is aten.sum.dim_IntList else {}
        if given and user.users and given["dim"] == others and not given["keepdim"] and not given["dtype"]:
            return user
    return None


def _sum_before_slicing(editor: Editor, total: fx.Node) -> None:
    """The gradient of a concatenation is cut out of a convolution's result, whose epilogue can sum it all."""
    part = total.all_input_nodes[0]
    given = arguments_of(part) if part.target is aten.slice.Tensor else {}
    if given and given["dim"] == 1 and given["self"].target is aten.convolution.default:
        whole = editor.call(aten.sum.dim_IntList, given["self"], list(arguments_of(total)["dim"]))
        cut = editor.add(aten.slice.Tensor, whole, 0, given["start"], given["end"], given["step"])
        total.replace_all_uses_with(editor.add(aten.clone.default, cut))


def _add_weight_gradient(editor: Editor, node: fx.Node, plain: Fusion, results: list[fx.Node]) -> None:
    given = arguments_of(node)
    fusion = plain._replace(
        results=tuple(map(result_like, results)),
        weights_last=_is_channels_last(editor, results[0], given["weight"]),
    )
    made = editor.add(
        WEIGHT_GRADIENT, fusion.text, [given["input"]], given["weight"], None, [given["grad_output"]]
    )
    made.meta["convjit"] = node.name, []
    for number, result in enumerate(results):
        result.replace_all_uses_with(editor.add(operator.getitem, made, number))


def _split(editor: Editor, node: fx.Node) -> None:
    given, geometry = arguments_of(node), geometry_of(editor, node)
    gradient, x, weight = given["grad_output"], given["input"], given["weight"]
    rank = len(geometry.stride)
    reverse = geometry._replace(transposed=not geometry.transposed, output_padding=(0,) * rank)
    reached = Fusion(reverse).output_shape(shape_of(gradient), shape_of(weight))
    extra = [editor.constant(size - least) for size, least in zip(shape_of(x)[2:], reached[2:], strict=True)]
    if min(extra) < 0:
        raise UnfusableError("its output_padding is as long as its stride")
    users: dict[Any, fx.Node] = {}
    for user in list(node.users):
        if not given["output_mask"][user.args[1]]:
            user.replace_all_uses_with(None)  # type: ignore[arg-type]
        elif users.setdefault(user.args[1], user) is not user:
            user.replace_all_uses_with(users[user.args[1]])
    if 0 in users:
        steps = [list(one) for one in (geometry.stride, geometry.padding[:rank], geometry.dilation)]
        rest = reverse.transposed, extra, geometry.groups
        users[0].replace_all_uses_with(
            editor.add(aten.convolution.default, gradient, weight, None, *steps, *rest)
        )
    if 2 in users:
        users[2].replace_all_uses_with(editor.add(aten.sum.dim_IntList, gradient, [0, *range(2, 2 + rank)]))
    results, of_bias = [_widened(users[1])] if 1 in users else [], _bias_gradient(gradient)
    # The taps of a transposed layer slide over the output's gradient, so its kernel cannot sum that.
    if of_bias and results and not geometry.transposed:
        results.append(_widened(of_bias))
    elif of_bias:
        _sum_before_slicing(editor, of_bias)
    if results:
        _add_weight_gradient(editor, node, Fusion(geometry), results)


def split_gradients(editor: Editor) -> None:
    for node in calls(editor.graph, aten.convolution_backward.default):
        editor.anchor = node
        try:
            _split(editor, node)
        except UnfusableError as reason:
            report(node.name, f"stays with PyTorch: {reason}")
