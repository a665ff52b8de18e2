"""Splits a convolution's backward into its three results. The input's gradient is a convolution itself, so
the rules that fuse a forward graph then fuse the backward one."""

from typing import Any

from torch import fx

from .editor import Editor, UnfusableError, arguments_of, aten, shape_of
from .layers import geometry_of, report
from .operators import WEIGHT_GRADIENT, Fusion


def _split(editor: Editor, node: fx.Node) -> None:
    given, geometry = arguments_of(node), geometry_of(editor, node)
    gradient, x, weight = given["grad_output"], given["input"], given["weight"]
    rank = len(geometry.stride)
    reverse = geometry._replace(transposed=not geometry.transposed, output_padding=(0,) * rank)
    reached = Fusion(reverse).output_shape(shape_of(gradient), shape_of(weight))
    extra = [editor.constant(size - least) for size, least in zip(shape_of(x)[2:], reached[2:], strict=True)]
    if min(extra) < 0:
        raise UnfusableError("its output_padding is as long as its stride")
    steps = [list(one) for one in (geometry.stride, geometry.padding[:rank], geometry.dilation)]
    calls: list[Any] = [
        (
            aten.convolution.default,
            gradient,
            weight,
            None,
            *steps,
            reverse.transposed,
            extra,
            geometry.groups,
        ),
        (WEIGHT_GRADIENT, Fusion(geometry).text, x, weight, gradient),
        (aten.sum.dim_IntList, gradient, [0, *range(2, 2 + rank)]),
    ]
    for user in list(node.users):
        number: Any = user.args[1]
        if given["output_mask"][number]:
            user.replace_all_uses_with(editor.add(*calls[number]))
        else:
            user.replace_all_uses_with(None)  # type: ignore[arg-type]


def split_gradients(editor: Editor) -> None:
    for node in editor.graph.find_nodes(op="call_function", target=aten.convolution_backward.default):
        editor.anchor = node
        try:
            _split(editor, node)
        except UnfusableError as reason:
            report(node.name, f"stays with PyTorch: {reason}")
