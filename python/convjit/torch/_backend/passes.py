"""Moves the pointwise work that stays with Inductor onto the axes of the convolution that reads its result.

Group and instance norms work on reshaped views. Inductor would store their result in that shape, which cannot
be channels-last, and then copy it for the convolution.
"""

import contextlib
from typing import Any

from torch import Tensor, fx

from .editor import Editor, UnfusableError, ancestors, aten, calls, shape_of, value_of
from .frames import VIEWS, Frame, Space
from .operators import OPERATORS, channels_last_arguments
from .primitives import RULES


class _Straightener:
    def __init__(self, editor: Editor, last: fx.Node) -> None:
        self.editor = editor
        self.space = Space(editor, shape_of(last))
        self.steps = {last}  # that nobody else needs
        earlier = ancestors([last], lambda node: node.target in RULES or node.target in VIEWS)
        for node in sorted(earlier, reverse=True):
            if self.steps.issuperset(node.users):
                self.steps.add(node)
        self.reshapes = False  # whether any step is on other axes
        self._made: dict[tuple[fx.Node, Frame], fx.Node] = {}

    def on_axes(self, node: fx.Node, frame: Frame) -> fx.Node:
        if (node, frame) not in self._made:
            self._made[node, frame] = self._move(node, frame)
        return self._made[node, frame]

    def _move(self, node: fx.Node, frame: Frame) -> fx.Node:
        if node.target is aten.expand.default:
            return self.on_axes(node.all_input_nodes[0], frame)
        if not isinstance(value_of(node), Tensor) or not shape_of(node):
            return node
        if not self.space.is_full(node):
            return self.space.to_axes(node, frame)
        frame = frame[len(frame) - len(shape_of(node)) :]
        if node.target in VIEWS:
            return self.on_axes(node.all_input_nodes[0], self.space.before(node, frame))
        if node.target not in RULES or node not in self.steps:
            return self.space.to_axes(node, frame)
        self.reshapes = self.reshapes or frame != self.space.frame
        arguments: Any = fx.map_arg((node.args, node.kwargs), lambda one: self.on_axes(one, frame))
        keywords = {key: value for key, value in arguments[1].items() if key != "memory_format"}
        return self.editor.expand(self.editor.add(node.target, *arguments[0], **keywords), self.space.shape)


def _merge_views(editor: Editor) -> None:
    """Equal views of a tensor become one. Those that undo one another would make Inductor copy it."""
    first: dict[Any, fx.Node] = {}
    for view in calls(editor.graph, *VIEWS):
        with contextlib.suppress(UnfusableError):
            if len(shape_of(view)) < 3 or 0 in editor.elements(shape_of(view)):
                continue
            space, base = Space(editor, shape_of(view)), view
            frame = space.frame
            while base.target in VIEWS:
                base, frame = base.all_input_nodes[0], space.before(base, frame)
            same = base if frame == space.frame else first.setdefault((base, frame, space.frame), view)
            if same is not view:
                view.replace_all_uses_with(same)
    editor.finish()


def straighten_passes(editor: Editor) -> None:
    _merge_views(editor)
    reads = (one for node in calls(editor.graph, *OPERATORS) for one in channels_last_arguments(node))
    for read, straightener in [(one, _Straightener(editor, one)) for one in dict.fromkeys(reads)]:
        editor.anchor = read
        with contextlib.suppress(UnfusableError):
            made = straightener.on_axes(read, straightener.space.frame)
            if straightener.reshapes:
                read.replace_all_uses_with(made)
