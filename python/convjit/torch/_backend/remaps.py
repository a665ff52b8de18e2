"""Recognises padding and nearest upsampling, however they are spelt, by where they move each pixel.

The operators that only move data are run on the numbers of the pixels, one list for each axis. Reflected
padding of 4 pixels by 1 gives [1, 0, 1, 2, 3, 2], whether it came from an index, or from slices and copies.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, fx

from .. import _private
from .editor import EXAMPLE, Editor, UnfusableError, arguments_of, aten, prims, shape_of, value_of
from .frames import VIEWS
from .primitives import COPIES, fill_of, is_pointwise

_INDEXING = {aten.index.Tensor, aten._unsafe_index.Tensor}
_SCATTERS = {aten.slice_scatter.default, aten.copy.default}
MOVES = {
    *_INDEXING,
    *_SCATTERS,
    aten.slice.Tensor,
    aten.cat.default,
    aten.constant_pad_nd.default,
    aten.expand.default,
    aten.repeat.default,
    prims.rev.default,
}
_INDEX_SOURCES = {prims.iota.default, aten.full.default, aten.scalar_tensor.default, aten.true_divide.Tensor}
_NUMPY_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_MOST_UPSAMPLING = 64
_ZERO, _UNSET = -1, -2  # in place of a pixel's number

# The numbers along each axis, or the mark of a tensor that is all zero or all unset.
Pixels: TypeAlias = list[Any] | int


class Remap(NamedTuple):
    source: fx.Node
    mode: str
    upsample: tuple[int, ...]
    padding: tuple[int, ...]  # before each axis, and then after each


class _Mover:
    """Follows the pixels of `source` under one assignment of the symbolic sizes."""

    def __init__(self, editor: Editor, source: fx.Node, probe: int) -> None:
        self.editor = editor
        self.probe = probe
        self.known: dict[fx.Node, Any] = {source: [np.arange(size) for size in self.shape(source)]}

    def number(self, value: Any) -> Any:
        return self.editor.at(value, self.probe)

    def shape(self, node: fx.Node) -> list[int]:
        return list(map(self.number, shape_of(node)))

    def index(self, node: fx.Node) -> Any:
        """The value of a tensor that depends only on sizes."""
        if not isinstance(value_of(node), Tensor):
            return self.number(node)
        if not (is_pointwise(node) or node.target in VIEWS or node.target in _INDEX_SOURCES):
            raise UnfusableError("an index depends on data")
        if node not in self.known:
            keywords = {key: "cpu" if key == "device" else value for key, value in node.kwargs.items()}
            operator: Any = node.target
            self.known[node] = operator(
                *fx.map_arg(node.args, self.index), **fx.map_arg(keywords, self.index)
            )
        return self.known[node]

    def pixels(self, node: fx.Node) -> Pixels:
        if node not in self.known:
            self.known[node] = self._move(node)
        found: Pixels = self.known[node]
        return found

    def _move(self, node: fx.Node) -> Pixels:
        if node.target is aten.empty.memory_format or fill_of(node) == 0:
            return _ZERO if fill_of(node) == 0 else _UNSET
        if node.target not in MOVES and node.target not in COPIES:
            raise UnfusableError("it has another source")
        given = arguments_of(node)
        if node.target is aten.cat.default:
            dim = given["dim"]
            return _joined([(self.pixels(one), self.shape(one)[dim]) for one in given["tensors"]], dim)
        if node.target is aten.slice_scatter.default:
            return self._scattered(node, given)
        moved = self.pixels(given["src"] if node.target in _SCATTERS else node.all_input_nodes[0])
        if isinstance(moved, int):
            if node.target is aten.constant_pad_nd.default:
                raise UnfusableError("it pads a constant")
            return moved
        if len(moved) != len(shape_of(node)):
            raise UnfusableError("it changes the rank")
        return self._rearranged(node, given, list(moved))

    def _window(self, given: dict[str, Any]) -> slice:
        return slice(*(self.number(given[name]) for name in ("start", "end", "step")))

    def _scattered(self, node: fx.Node, given: dict[str, Any]) -> Pixels:
        dim = given["dim"]
        size = self.shape(node)[dim]
        start, stop, step = self._window(given).indices(size)
        if step != 1 or stop < start:
            raise UnfusableError("it scatters with a step")
        base = self.pixels(given["self"])
        parts = [(_sliced(base, dim, slice(start)), start), (self.pixels(given["src"]), stop - start)]
        return _joined([*parts, (_sliced(base, dim, slice(stop, size)), size - stop)], dim)

    def _rearranged(self, node: fx.Node, given: dict[str, Any], axes: list[Any]) -> Pixels:
        if node.target is aten.slice.Tensor:
            return _sliced(axes, given["dim"], self._window(given))
        if node.target is prims.rev.default:
            return [one[::-1] if dim in given["dims"] else one for dim, one in enumerate(axes)]
        if node.target is aten.constant_pad_nd.default:
            sides = list(map(self.number, given["pad"]))
            if given["value"] != 0 or min(sides, default=0) < 0:
                raise UnfusableError("it crops, or pads with another number than zero")
            for i in range(len(sides) // 2):
                axes[-1 - i] = np.pad(axes[-1 - i], sides[2 * i : 2 * i + 2], constant_values=_ZERO)
            return axes
        if node.target in _INDEXING:
            return self._indexed(given["indices"], axes)
        return [np.resize(one, size) for one, size in zip(axes, self.shape(node), strict=True)]

    def _indexed(self, indices: Sequence[fx.Node | None], axes: list[Any]) -> Pixels:
        values = {dim: self.index(one) for dim, one in enumerate(indices) if one is not None}
        last = max(values)
        for dim, value in values.items():
            along = (value.numel(), *[1] * (last - dim))
            separate = len(values) == last + 1 - min(values) and value.shape[-len(along) :] == along
            if (
                not separate
                or value.dtype == torch.bool
                or value.numel() == 0
                or value.max() >= len(axes[dim])
            ):
                raise UnfusableError("an index does not follow one axis")
            axes[dim] = axes[dim][value.flatten().numpy()]
        return axes


def _sliced(pixels: Pixels, dim: int, window: slice) -> Pixels:
    if isinstance(pixels, int):
        return pixels
    return [one[window] if i == dim % len(pixels) else one for i, one in enumerate(pixels)]


def _joined(parts: Sequence[tuple[Pixels, int]], dim: int) -> Pixels:
    """Each part comes with its length along `dim`."""
    filled = [part for part, length in parts if length > 0 and not isinstance(part, int)]
    if not filled:
        return _UNSET
    axes = list(filled[0])
    others = [i for i in range(len(axes)) if i != dim % len(axes)]
    if not all(np.array_equal(part[i], axes[i]) for part in filled for i in others):
        raise UnfusableError("its parts differ along another axis")
    axes[dim] = np.concatenate(
        [np.full(n, part) if isinstance(part, int) else part[dim] for part, n in parts]
    )
    return axes


def _explanations(pixels: Any, size: int) -> Iterator[tuple[str, int, int, int]]:
    """Each mode, upsampling, and padding before and after that gives these pixels of an axis."""
    for factor in range(1, min(len(pixels) // size, _MOST_UPSAMPLING) + 1):
        spare = len(pixels) - size * factor
        starts = np.flatnonzero((pixels[: spare + 1] == 0) & (pixels[size * factor - 1 :] == size - 1))
        for before in map(int, starts):
            body, sides = np.arange(size * factor) // factor - _ZERO, (before, spare - before)
            most = {"reflect": len(body) - 1, "circular": len(body)}
            for mode, numpy_mode in _NUMPY_MODES.items():
                pad: Any = np.pad
                if max(sides) <= most.get(mode, spare) and np.array_equal(
                    pad(body, sides, numpy_mode) + _ZERO, pixels
                ):
                    yield mode, factor, *sides


def _remap_from(editor: Editor, node: fx.Node, source: fx.Node, padding: Sequence[int]) -> Remap:
    rank = len(padding) // 2
    agreed: list[Any] = [None] * rank
    for probe in editor.probes:
        mover = _Mover(editor, source, probe)
        pixels, sizes = mover.pixels(node), mover.shape(source)
        if isinstance(pixels, int) or not all(np.array_equal(pixels[i], np.arange(sizes[i])) for i in (0, 1)):
            raise UnfusableError("it moves samples or channels")
        for i in range(rank):
            found = set(
                _explanations(np.pad(pixels[2 + i], padding[i::rank], constant_values=_ZERO), sizes[2 + i])
            )
            agreed[i] = found if agreed[i] is None else agreed[i] & found
    for mode in _NUMPY_MODES:
        chosen = [min((one[1:] for one in axis if one[0] == mode), default=()) for axis in agreed]
        if all(chosen):
            factors, before, after = zip(*chosen, strict=True)
            return Remap(source, mode, factors, before + after)
    raise UnfusableError("no padding mode explains it")


def _main_operand(editor: Editor, node: fx.Node) -> Any:
    if node.target is aten.cat.default:
        return max(node.all_input_nodes, key=lambda one: editor.elements(shape_of(one))[EXAMPLE])
    return node.args[1 if node.target in _SCATTERS else 0]


def find_remap(editor: Editor, x: fx.Node, padding: Sequence[int]) -> Remap | None:
    """The longest run of operators before a convolution of `x` that it can do itself, with its `padding`."""
    types = value_of(x).dtype, torch.promote_types(value_of(x).dtype, torch.float32)
    sources, node = [], x
    while node.target in MOVES or node.target in COPIES:
        moves, node = node.target in MOVES, _main_operand(editor, node)
        if value_of(node).dtype not in types or len(shape_of(node)) != len(shape_of(x)):
            break
        if moves and 0 not in editor.elements(shape_of(node)):
            sources.append(node)
    for source in reversed(sources):
        with contextlib.suppress(UnfusableError), _private.among_real_tensors():
            return _remap_from(editor, x, source, padding)
    return None
