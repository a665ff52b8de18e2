"""The pass over a joint graph of forward and backward, which steers what is saved between the two.

A convolution and its weight gradient can both compute their input as they load it. Where that input is made
of tensors which the backward pass keeps anyway, the partitioner is told not to save it.
"""

import contextlib
import operator

from torch import Tensor, fx

from .. import _private
from .editor import Editor, UnfusableError, ancestors, arguments_of, aten, calls, is_static, prims, value_of
from .frames import VIEWS
from .layers import geometry_of
from .primitives import COPIES, REDUCTIONS, RULES
from .remaps import MOVES, find_remap


def _forward_nodes(graph: fx.Graph) -> set[fx.Node]:
    of_gradients: set[fx.Node] = set()
    for node in graph.nodes:
        if _private.is_tangent(node) or not of_gradients.isdisjoint(node.all_input_nodes):
            of_gradients.add(node)
    outputs = [node for node in graph.output_node().all_input_nodes if node not in of_gradients]
    return ancestors(outputs, lambda _: True)


class _Input:
    """The steps that make the input of one convolution."""

    def __init__(self, editor: Editor, convolution: fx.Node, forward: set[fx.Node]) -> None:
        self.editor = editor
        self.convolution = convolution
        self.forward = forward
        self.x: fx.Node = arguments_of(convolution)["input"]

    def _is_reduced(self, node: fx.Node, functions: int = 1) -> bool:
        """Whether the forward pass sums it, or a function of it such as its square."""
        for user in self.forward.intersection(node.users):
            is_free = user.target in VIEWS or user.target in COPIES
            squares = functions > 0 and user.target is aten.pow.Tensor_Scalar
            if user.target in REDUCTIONS or (
                (is_free or squares) and self._is_reduced(user, functions - squares)
            ):
                return True
        return False

    def _is_norms_input(self, node: fx.Node) -> bool:
        return (
            node.target not in VIEWS
            and value_of(node).dtype == value_of(self.x).dtype
            and self._is_reduced(node)
        )

    def _norm_steps(self, last: fx.Node) -> set[fx.Node]:
        """Those from the input of a norm to `last`, if that is the only tensor of its size that they read."""
        elements = self.editor.elements(value_of(last).shape)

        def is_full(node: fx.Node) -> bool:
            value = value_of(node)
            broadcasts = node.target is aten.expand.default
            return (
                isinstance(value, Tensor) and self.editor.elements(value.shape) == elements and not broadcasts
            )

        def is_step(node: fx.Node) -> bool:
            return (
                (node.target in RULES or node.target in VIEWS)
                and is_full(node)
                and not self._is_norms_input(node)
            )

        steps = ancestors([last], is_step)
        roots = {one for step in steps for one in step.all_input_nodes if is_full(one)} - steps
        return steps if len(roots) == 1 and self._is_norms_input(roots.pop()) else set()

    def _are_private(self, steps: set[fx.Node]) -> bool:
        """Whether the forward pass need not store any of them."""
        return all(
            user in steps or user is self.convolution or self._is_reduced(step)
            for step in steps
            for user in self.forward.intersection(step.users)
        )

    def steer(self) -> None:
        geometry, source, moves = geometry_of(self.editor, self.convolution), self.x, set()
        if not geometry.transposed and (remap := find_remap(self.editor, self.x, geometry.padding)):
            source = remap.source
            moves = ancestors(
                [self.x], lambda node: node is not source and (node.target in MOVES or node.target in COPIES)
            )
        joins = source.target is aten.cat.default and self._are_private(moves | {source})
        steps = moves | ({source} if joins else self._norm_steps(source))
        _private.prefer_to_recompute(steps if self._are_private(steps) else moves)
        for segment in source.all_input_nodes if joins else ():
            while segment.target in VIEWS:
                segment = segment.all_input_nodes[0]
            if segment.target in RULES:
                _private.prefer_to_save(segment)
                _private.prefer_to_recompute(self._norm_steps(segment))


def _keep_layout_of_parameter(editor: Editor, backward: fx.Node) -> None:
    """Autograd would copy a gradient that has other strides than its parameter."""
    weight = arguments_of(backward)["weight"]
    converted = weight.target is prims.convert_element_type.default
    parameter = weight.all_input_nodes[0] if converted else weight
    for node in (
        user for user in list(backward.users) if user.target is operator.getitem and user.args[1] == 1
    ):
        while len(node.users) == 1 and (user := next(iter(node.users))).target in COPIES:
            node = user
        if parameter.op == "placeholder" and is_static(parameter) and _private.is_dense(value_of(parameter)):
            editor.pin_strides(node, value_of(parameter).stride())


def _round_data_again(backward: fx.Node) -> None:
    """An input that needs no gradient is a batch of data, which its owner keeps through the step. Autocast's
    copy of it then need not be kept as well."""
    given = arguments_of(backward)
    x, is_data = given["input"], not given["output_mask"][0]
    if (
        is_data
        and x.target is prims.convert_element_type.default
        and x.all_input_nodes[0].op == "placeholder"
    ):
        _private.prefer_to_recompute([x])


def steer_saving(graph: fx.Graph) -> None:
    backwards = [
        node
        for node in calls(graph, aten.convolution_backward.default)
        if arguments_of(node)["output_mask"][1]
    ]
    if not backwards:
        return
    editor, forward = Editor(graph), _forward_nodes(graph)
    needed = {arguments_of(node)["input"] for node in backwards}
    for node in calls(graph, aten.convolution.default):
        # Under a budget, the partitioner weighs all that it could recompute itself.
        if node in forward and node.args[0] in needed and not _private.has_memory_budget():
            with contextlib.suppress(UnfusableError):
                _Input(editor, node, forward).steer()
    for node in backwards:
        _round_data_again(node)
        _keep_layout_of_parameter(editor, node)
