"""Gives each layer and weight gradient the padding, upsampling, concatenation and pointwise work before it.

A formula is taken only if that spares a pass over memory: its one full-size tensor must be stored anyway, and
nobody else may need its value.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from .editor import Editor, UnfusableError, arguments_of, aten, calls, is_one, shape_of, value_of
from .frames import Frame, Space
from .layers import STORED_INPUT, nodes_for_convolutions
from .operators import OPERATORS, parse, tensors_of
from .primitives import COPIES, RULES, Tracer, is_free, is_pointwise
from .remaps import MOVES, find_remap
from .terms import Algebra, Term, text_of

_MOST_SEGMENTS = 8

Window = tuple[int, int] | None  # a range along the axis of a concatenation, or all of it


class _Segments(NamedTuple):
    """The value of the leaf "x"."""

    nodes: tuple[fx.Node, ...]
    axis: int = 1


class _Piece(NamedTuple):
    node: fx.Node
    window: Window


class _Input(Tracer):
    def __init__(self, editor: Editor, node: fx.Node, dtype: torch.dtype, unneeded: set[fx.Node]) -> None:
        super().__init__(Algebra(Space(editor, shape_of(node)), dtype), value_of(node).device)
        self.editor = editor
        self.unneeded = unneeded
        self._terms: dict[Any, Term] = {}

    def full(self, node: fx.Node, frame: Frame) -> Term:
        if (node, frame) not in self._terms:
            self._terms[node, frame] = self._trace(node, frame)
        return self._terms[node, frame]

    def _trace(self, node: fx.Node, frame: Frame) -> Term:
        unneeded = node in self.unneeded
        is_wide = value_of(node).dtype != self.algebra.dtype  # Inductor would not store such a step either.
        if is_free(node, self.algebra) or (
            is_pointwise(node) and (unneeded or (is_wide and node.target in RULES))
        ):
            return self.compute(node, frame)
        if unneeded and node.target is aten.cat.default and frame == self.space.frame:
            return self._concatenation(node)
        if unneeded and node.target in MOVES and node.target is not aten.slice.Tensor:
            raise UnfusableError(f"Inductor makes a pass for {node.name} anyway")
        if is_wide:
            raise UnfusableError(f"{node.name} has type {value_of(node).dtype}")
        return self.algebra.element(_Segments((self.space.to_axes(node, frame),)))

    def _pieces(self, node: fx.Node, axis: int, window: Window) -> Iterator[_Piece]:
        """Looks through slices and concatenations along `axis`, by which a causal layer keeps a history."""
        given = arguments_of(node) if node.target in (aten.cat.default, aten.slice.Tensor) else {}
        along = "dim" in given and given["dim"] % len(self.space.shape) == axis
        length = shape_of(node)[axis]
        if node.target in COPIES and is_free(node, self.algebra):
            yield from self._pieces(node.all_input_nodes[0], axis, window)
        elif along and "tensors" in given and node in self.unneeded:
            start = 0
            for one in given["tensors"]:
                if window is None:
                    yield from self._pieces(one, axis, None)
                    continue
                size = self.editor.constant(shape_of(one)[axis])
                yield from self._pieces(one, axis, (max(window[0] - start, 0), min(window[1] - start, size)))
                start += size
        elif along and given.get("step") == 1 and given["self"] in self.unneeded:
            bounds = [given[name] and self.editor.constant(given[name]) for name in ("start", "end")]
            start, stop, _ = slice(*bounds).indices(self.editor.constant(shape_of(given["self"])[axis]))
            first, last = window or (0, stop - start)
            yield from self._pieces(given["self"], axis, (start + first, start + last))
        elif window[0] < window[1] if window else 0 not in self.editor.probed(length):
            yield _Piece(node, window)

    def _concatenation(self, node: fx.Node) -> Term:
        """If each piece is one formula of its own tensors, it is that formula of their concatenations."""
        axis = arguments_of(node)["dim"] % len(self.space.shape)
        pieces = list(self._pieces(node, axis, None))
        if len(pieces) > _MOST_SEGMENTS:
            raise UnfusableError(f"{node.name} has more than {_MOST_SEGMENTS} segments")
        tracers = [_Input(self.editor, piece.node, self.algebra.dtype, self.unneeded) for piece in pieces]
        terms = (one.full(piece.node, one.space.frame) for one, piece in zip(tracers, pieces, strict=True))
        return self._joined(tuple(terms), pieces, axis)

    def _cut(self, leaves: Sequence[fx.Node], pieces: Sequence[_Piece], axis: int) -> list[fx.Node]:
        cut = []
        for leaf, (node, window) in zip(leaves, pieces, strict=True):
            leaf = self.editor.expand(
                leaf, [*shape_of(leaf)[:axis], shape_of(node)[axis], *shape_of(leaf)[axis + 1 :]]
            )
            cut.append(self.editor.call(aten.slice.Tensor, leaf, axis, *window) if window else leaf)
        return cut

    def _joined(self, terms: tuple[Term, ...], pieces: Sequence[_Piece], axis: int) -> Term:
        if terms not in self._terms:
            self._terms[terms] = self._join(terms, pieces, axis)
        return self._terms[terms]

    def _join(self, terms: tuple[Term, ...], pieces: Sequence[_Piece], axis: int) -> Term:
        def outline(term: Term) -> Any:
            if term.function == "tensor":
                return value_of(term.value).dtype, [
                    is_one(size) for i, size in enumerate(shape_of(term.value)) if i != axis
                ]
            return (
                len(term.value.nodes)
                if term.function == "x"
                else (term.function, len(term.operands), term.value)
            )

        first = terms[0]
        if any(outline(term) != (1 if first.function == "x" else outline(first)) for term in terms):
            raise UnfusableError("the segments of a concatenation have different formulas")
        if first.function == "number":
            return self.algebra.number(first.value)
        if first.function == "x":
            nodes = self._cut([term.value.nodes[0] for term in terms], pieces, axis)
            return self.algebra.element(_Segments(tuple(nodes), axis))
        if first.function == "tensor":
            leaves = [term.value for term in terms]
            if len(set(leaves)) == 1 and is_one(shape_of(first.value)[axis]):
                return self.algebra.tensor(first.value)
            return self.algebra.tensor(
                self.editor.call(aten.cat.default, self._cut(leaves, pieces, axis), axis)
            )
        operands = (
            self._joined(some, pieces, axis) for some in zip(*(term.operands for term in terms), strict=True)
        )
        return self.algebra.call(first.function, *operands, details=first.value)


def _formula(
    editor: Editor, node: fx.Node, dtype: torch.dtype, unneeded: set[fx.Node]
) -> tuple[_Segments, Term]:
    tracer = _Input(editor, node, dtype, unneeded)
    term = tracer.full(node, tracer.space.frame)
    leaves = term.full_leaves()
    if len(leaves) != 1 or leaves[0].function != "x":
        raise UnfusableError("it has several full-size operands")
    return leaves[0].value, term


def _bare(editor: Editor, source: fx.Node, dtype: torch.dtype, unneeded: set[fx.Node]) -> _Segments:
    """The stored tensors to read in place of `source`, with no formula."""
    if source.target is aten.cat.default and source in unneeded:
        with contextlib.suppress(UnfusableError):
            segments, term = _formula(editor, source, dtype, {source})
            if term.function == "x":
                return segments
    return _Segments((editor.cast(source, dtype),))


def _fuse(editor: Editor, node: fx.Node, unneeded: set[fx.Node]) -> None:
    (x,), weight, bias, operands = tensors_of(node)
    plain = fusion = parse(str(node.args[0]))
    dtype, source = value_of(x).dtype, x
    if not fusion.geometry.transposed and (remap := find_remap(editor, x, fusion.geometry.padding)):
        geometry, source = fusion.geometry._replace(padding=remap.padding), remap.source
        fusion = fusion._replace(geometry=geometry, padding_mode=remap.mode, upsample=remap.upsample)
    try:
        segments, term = _formula(editor, source, dtype, unneeded)
        text, tensors = text_of([term])
        fusion = fusion._replace(before="" if text == "x" else text, before_tensors=len(tensors))
    except UnfusableError as reason:
        node.meta["convjit"][1].append(f"{source.name} before it ({reason})")
        # The pass that computes the input can pad it for nothing, and TMA can then copy it.
        if fusion.padding_mode != "zeros" and max(fusion.upsample) == 1:
            fusion, source = plain, x
        segments, tensors = _bare(editor, source, dtype, unneeded), []
        unneeded &= (
            nodes_for_convolutions(editor.graph, segments.nodes) if len(segments.nodes) > 1 else unneeded
        )
    node.args = (
        fusion._replace(axis=segments.axis).text,
        list(segments.nodes),
        weight,
        bias,
        [*tensors, *operands],
    )


def fuse_prologues(editor: Editor) -> None:
    unneeded = nodes_for_convolutions(editor.graph)
    nodes = [node for node in calls(editor.graph, *OPERATORS) if STORED_INPUT not in node.meta]
    # Concatenations go first, since other layers should read the segments that must be stored for them.
    for node in sorted(nodes, key=lambda node: tensors_of(node)[0][0].target is not aten.cat.default):
        editor.anchor = node
        _fuse(editor, node, unneeded)
