"""Moves the pointwise work that stays with Inductor onto the axes of the convolution that reads its result.

Group and instance norms work on reshaped views. Inductor would store their result in that shape, which cannot be
channels-last, and then copy it for the convolution.
"""

import contextlib
from typing import Any

from torch import Tensor, fx

from .editor import Editor, UnfusableError, aten, calls, shape_of, value_of
from .frames import VIEWS, Frame, Space
from .operators import OPERATORS, channels_last_arguments
from .primitives import RULES


class _Straightener:
    def __init__(self, editor: Editor, last: fx.Node) -> None:
        self.editor = editor
        self.space = Space(editor, shape_of(last))
        self.moved: dict[fx.Node, tuple[fx.Node, Frame]] = {}

    def on_axes(self, node: fx.Node, frame: Frame) -> fx.Node:
        if node.target is aten.expand.default:
            return self.on_axes(node.all_input_nodes[0], frame)
        if not isinstance(value_of(node), Tensor):
            return node
        if not self.space.is_full(node):
            return self.space.to_axes(node, frame) if shape_of(node) else node
        frame = frame[len(frame) - len(shape_of(node)) :]
        if node.target in VIEWS:
            return self.on_axes(node.all_input_nodes[0], self.space.before(node, frame))
        if node.target not in RULES or frame == self.space.frame:
            return self.space.to_axes(node, frame)
        if node not in self.moved:
            arguments: Any = fx.map_arg((node.args, node.kwargs), lambda one: self.on_axes(one, frame))
            keywords = {key: value for key, value in arguments[1].items() if key != "memory_format"}
            made = self.editor.add(node.target, *arguments[0], **keywords)
            self.moved[node] = self.editor.expand(made, self.space.shape), frame
        if self.moved[node][1] != frame:
            raise UnfusableError("it combines different elements")
        return self.moved[node][0]


def straighten_passes(editor: Editor) -> None:
    for node in calls(editor.graph, *OPERATORS):
        for read in (one for one in dict.fromkeys(channels_last_arguments(node)) if one.target in VIEWS):
            editor.anchor, straightener = node, _Straightener(editor, read)
            with contextlib.suppress(UnfusableError):
                made = straightener.on_axes(read, straightener.space.frame)
                # Nobody else may need the old steps, or both would be computed.
                unshared = all(
                    user in straightener.moved or user.target in VIEWS
                    for old in straightener.moved
                    for user in old.users
                )
                if straightener.moved and unshared:
                    read.replace_all_uses_with(made)
