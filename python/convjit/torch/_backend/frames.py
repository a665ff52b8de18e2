"""Where the axes of a convolution's tensor lie in a reshaped or permuted view of it.

A frame lists, for each dimension of the view, the digits of axes that it runs through, outermost first. For a
tensor [2, 8, 5, 5], the view [2, 4, 2, 25] of a group norm has the frame

    (n: 2)  (c: 4 steps of 2)  (c: 2)  (h: 5, w: 5)

An axis of size 1 has no digit.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from torch import fx

from .editor import Editor, Size, UnfusableError, arguments_of, aten, is_one, shape_of

RESHAPES = {
    aten.reshape.default,
    aten.view.default,
    aten._unsafe_view.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.unsqueeze.default,
}
VIEWS = RESHAPES | {aten.permute.default}

Probed: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class Digit:
    axis: int
    step: Probed
    count: Probed
    size: Size = field(compare=False)

    @property
    def order(self) -> tuple[int, int]:
        return self.axis, -self.step[0]


Frame: TypeAlias = tuple[tuple[Digit, ...], ...]


def _times(a: Probed, b: Probed) -> Probed:
    return a[0] * b[0], a[1] * b[1]


def _over(a: Probed, b: Probed) -> Probed | None:
    return None if a[0] % b[0] or a[1] % b[1] else (a[0] // b[0], a[1] // b[1])


def _joined(digits: Iterable[Digit]) -> list[Digit]:
    joined: list[Digit] = []
    for digit in digits:
        if joined and joined[-1].axis == digit.axis and joined[-1].step == _times(digit.step, digit.count):
            outer = joined.pop()
            digit = Digit(digit.axis, digit.step, _times(outer.count, digit.count), outer.size * digit.size)
        joined.append(digit)
    return joined


def _digits(frame: Frame) -> list[Digit]:
    return [digit for dim in frame for digit in dim]


class Space:
    """The tensor that frames are of."""

    def __init__(self, editor: Editor, shape: Sequence[Size]) -> None:
        self.editor = editor
        self.shape = tuple(shape)
        self._elements = editor.elements(shape)
        self.frame: Frame = tuple(
            () if is_one(size) else (Digit(axis, (1, 1), editor.probed(size), size),)
            for axis, size in enumerate(shape)
        )

    def is_full(self, node: fx.Node) -> bool:
        """Whether it has as many elements as the tensor, and so does not broadcast."""
        return self.editor.elements(shape_of(node)) == self._elements

    def _reshaped(self, frame: Frame, shape: Sequence[Size]) -> Frame:
        left = _joined(_digits(frame))[::-1]
        dims = []
        for size in shape:
            wanted: Probed | None = self.editor.probed(size)
            taken: list[Digit] = []
            while wanted is not None and wanted != (1, 1) and left:
                digit = left.pop()
                if (rest := _over(digit.count, wanted)) not in (None, (1, 1)):
                    inner = rest[0] if rest[0] == rest[1] else self._quotient(digit, taken, size)
                    outer = wanted[0] if wanted[0] == wanted[1] else digit.size // inner
                    left.append(Digit(digit.axis, digit.step, rest, inner))
                    digit = Digit(digit.axis, _times(digit.step, rest), wanted, outer)
                taken.append(digit)
                wanted = _over(wanted, digit.count)
            if wanted != (1, 1):
                raise UnfusableError("a reshape cuts across the axes")
            dims.append(tuple(taken))
        return tuple(dims)

    @staticmethod
    def _quotient(digit: Digit, taken: Sequence[Digit], size: Size) -> Size:
        return digit.size * math.prod(one.size for one in taken) // size

    def after(self, view: fx.Node, frame: Frame) -> Frame:
        """The frame of a view, from that of its operand."""
        if view.target in RESHAPES:
            return self._reshaped(frame, shape_of(view))
        return tuple(frame[dim] for dim in arguments_of(view)["dims"])

    def before(self, view: fx.Node, frame: Frame) -> Frame:
        """The frame of a view's operand, from that of the view."""
        if view.target in RESHAPES:
            return self._reshaped(frame, shape_of(view.all_input_nodes[0]))
        order = [dim % len(frame) for dim in arguments_of(view)["dims"]]
        return tuple(frame[order.index(dim)] for dim in range(len(frame)))

    def to_axes(self, node: fx.Node, frame: Frame) -> fx.Node:
        """`node` broadcasts to a value that has `frame`. The result broadcasts to the tensor itself."""
        editor = self.editor
        shape = (1,) * (len(frame) - len(shape_of(node))) + shape_of(node)
        varying = {digit for size, dim in zip(shape, frame, strict=True) if not is_one(size) for digit in dim}
        axes = {digit.axis for digit in varying}
        digits = [digit for digit in _digits(frame) if digit.axis in axes]
        order = sorted(range(len(digits)), key=lambda i: digits[i].order)
        if order != sorted(order) or len(varying) < len(digits):
            node = editor.reshape(node, [digit.size if digit in varying else 1 for digit in digits])
            node = editor.permute(editor.expand(node, [digit.size for digit in digits]), order)
        return editor.reshape(node, [size if axis in axes else 1 for axis, size in enumerate(self.shape)])

    def from_axes(self, node: fx.Node, frame: Frame, shape: Sequence[Size]) -> fx.Node:
        """The view of `shape` that has `frame`, of a value over the tensor's own axes."""
        digits = _digits(frame)
        stored = sorted(digits, key=lambda digit: digit.order)
        if stored != digits:
            node = self.editor.reshape(node, [digit.size for digit in stored])
            node = self.editor.permute(node, [stored.index(digit) for digit in digits])
        return self.editor.reshape(node, shape)

    def reduction(self, frame: Frame, dims: Iterable[int]) -> tuple[tuple[int, ...], int, Frame]:
        """The axes of a reduction over `dims`, its groups of channels or 0, and the frame of its result."""
        reduced = {dim % len(frame) for dim in dims}
        kept = tuple(dim for i, dim in enumerate(frame) if i not in reduced)
        summed = _joined(sorted((digit for i in reduced for digit in frame[i]), key=lambda one: one.order))
        groups = 0
        for digit in summed:
            whole = self.frame[digit.axis][0]
            if digit.count == whole.count:
                continue
            if digit.axis != 1 or digit.step != (1, 1) or sum(one.axis == 1 for one in summed) > 1:
                raise UnfusableError("it reduces over a part of an axis")
            groups = self.editor.constant(whole.size // digit.size)
        if not summed:
            raise UnfusableError("it reduces over one element")
        return tuple(digit.axis for digit in summed), groups, kept
