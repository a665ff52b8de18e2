"""The pass over one ATen graph: what prepares it for the rules, the rules in order, and what follows them."""

import contextlib
import operator
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from torch import fx

from ... import _geometry
from .. import _plans, _private
from .batches import batch_small_work
from .editor import EXAMPLE, Editor, UnfusableError, aten, calls, is_static, shape_of, value_of
from .epilogues import fuse_epilogues
from .gradients import split_gradients
from .layers import report, shape_text
from .operators import FUSED, OPERATORS, Call, channels_last_arguments, key_of, parse, setting_of, tensors_of
from .passes import straighten_passes
from .products import convert_products
from .prologues import fuse_prologues
from .shuffles import convert_shuffles

_CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)
# Their results depend on the strides of their first operand.
_STRIDE_READERS = {
    aten.as_strided.default,
    aten.as_strided_copy.default,
    aten.as_strided_scatter.default,
    aten.view.dtype,
    aten.view_as_complex.default,
}


def _is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False) or (
        node.target is operator.getitem and _is_view(node.all_input_nodes[0])
    )


def _first_write(graph: fx.Graph) -> fx.Node | None:
    """One that a convolution follows. Regions move reads, which must not pass it."""
    write: fx.Node | None = None
    for node in graph.nodes:
        if write and node.target in _CONVOLUTIONS:
            return write
        write = write or (node if getattr(_private.schema_of(node), "is_mutable", False) else None)
    return None


def _detach_metadata(editor: Editor) -> None:
    """A node that only looks at a tensor's size or type would make that tensor seem needed."""
    for node in calls(editor.graph, _private.metadata_assertion):  # Inductor drops these too.
        editor.graph.erase_node(node)
    for node in calls(editor.graph, aten.sym_size.int, aten.sym_numel.default):
        if node.all_input_nodes[0].op != "placeholder":
            editor.anchor = node
            with contextlib.suppress(UnfusableError):
                node.replace_all_uses_with(editor.size_node(value_of(node)))


def _pin_strides(editor: Editor) -> None:
    """Results become channels-last, which an operator that reads strides must not see."""
    for node in calls(editor.graph, *_STRIDE_READERS):
        base = node.all_input_nodes[0]
        while _is_view(base):
            base = base.all_input_nodes[0]
        if base.op == "call_function" and base.target is not _private.force_stride_order():
            editor.pin_strides(base, value_of(base).stride())


def _packs_weights(node: fx.Node) -> bool:
    """A GPU reads channels-last weights as fast as any."""
    weight = tensors_of(node)[1]
    is_constant = weight.op == "get_attr" and _private.has_frozen_parameters(node.graph)
    return is_constant and node.target is FUSED and value_of(weight).device.type == "cpu"


def _set_options(editor: Editor, winograd: bool) -> None:
    """Static sizes are compiled in, since the tiles of a whole bucket's kernel may fit none of it."""
    for node in calls(editor.graph, *OPERATORS):
        fusion = parse(str(node.args[0]))._replace(
            exact_sizes=is_static(*node.all_input_nodes),
            winograd=winograd,
            packs_weights=_packs_weights(node),
        )
        node.update_arg(0, fusion.text)


def _expected_call(editor: Editor, node: fx.Node) -> Call:
    """At the example's sizes. A wrong guess of Inductor's strides only costs a compilation later."""
    moved = channels_last_arguments(node)

    def layout(one: fx.Node) -> Any:
        sizes, strides = (
            [editor.at(size, EXAMPLE) for size in some] for some in (shape_of(one), value_of(one).stride())
        )
        if one in moved and strides[1] != 1:
            strides = list(_geometry.dense_strides(sizes, True))
        return value_of(one).dtype, tuple(sizes), tuple(strides)

    x, weight, bias, operands = tensors_of(node)
    of_bias = None if bias is None else layout(bias)
    tensors = tuple(map(layout, x)), layout(weight), of_bias, tuple(map(layout, operands))
    device, threads, tf32 = setting_of(value_of(weight))
    return Call(str(node.args[0]), device, threads, tf32, 16, *tensors)


def _compile_kernels(editor: Editor) -> None:
    keys = {key_of(_expected_call(editor, node))[0] for node in calls(editor.graph, *OPERATORS)}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(_plans.convolution_of, keys))


def _report(editor: Editor, node: fx.Node) -> None:
    fusion, (name, refusals) = parse(str(node.args[0])), node.meta.pop("convjit")
    x, weight, _, _ = tensors_of(node)
    parts = {
        "segments": len(x) > 1 and len(x),
        "before": fusion.before,
        "upsample": max(fusion.upsample) > 1 and "x".join(map(str, fusion.upsample)),
        "padding": fusion.padding_mode != "zeros" and fusion.padding_mode,
        "after": fusion.after,
        "bias": fusion.weights_last is not None and len(fusion.results) > 1 and "gradient",
    }
    fused = " ".join(f"{key}={value}" for key, value in parts.items() if value) or "nothing"
    layer = f"{'+'.join(shape_text(editor, one) for one in x)} * {shape_text(editor, weight)}"
    report(name, f"({layer}) fuses {fused}" + "".join(f"; leaves {one}" for one in refusals))


def rewrite(graph: fx.Graph, winograd: bool = False) -> None:
    convolutions = calls(graph, *_CONVOLUTIONS)
    if not convolutions:
        return
    editor = Editor(graph)
    try:
        if write := _first_write(graph):
            raise UnfusableError(f"{write.name} changes a tensor in place")
        _pin_strides(editor)
    except UnfusableError as reason:
        report(convolutions[0].name, f"and the rest of its graph stay with PyTorch: {reason}")
        return
    for step in (
        _detach_metadata,
        split_gradients,
        convert_products,
        convert_shuffles,
        fuse_epilogues,
        fuse_prologues,
        straighten_passes,
        batch_small_work,
    ):
        step(editor)
        editor.finish()
    for node in calls(graph, *OPERATORS):
        _report(editor, node)
    _set_options(editor, winograd)
    _compile_kernels(editor)
