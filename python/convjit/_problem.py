"""All that a convolution with its fused work depends on, as a value to look plans up by."""

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from . import _geometry, _native
from ._attributes import Step
from ._devices import open_device, use_threads
from ._geometry import Dense, Format, Geometry, Sizes, native_tensor, without_sizes

_NONE = Format(_native.Type.automatic, (), ())


class Around(NamedTuple):
    """What is fused with x or with the result."""

    axis: int
    segments: tuple[Format, ...]
    text: str = ""
    tensors: tuple[Format, ...] = ()
    results: tuple[Format, ...] = ()


def _beside(whole: Format, formats: Sequence[Format]) -> tuple[Dense | Format, ...]:
    """Those that are as large as the whole follow its sizes."""
    return tuple([without_sizes(one) if one.sizes == whole.sizes else one for one in formats])


def _tensors(formats: Sequence[Dense | Format]) -> list[_native.Tensor]:
    return list(map(native_tensor, formats))


@functools.lru_cache(maxsize=1024)
def first_of_layer(layer: Hashable, table: _native.TuningTable) -> list[_native.Convolution]:
    """A place for one convolution, from which those of the layer's other sizes are resized."""
    return []


class Problem(NamedTuple):
    device: str
    threads: int | None
    x: Format
    w: Format | None  # A map has none.
    bias: Format | None
    y: Format
    geometry: Geometry
    alignment: int
    steps: tuple[Step, ...]
    quantities: tuple[tuple[str, _native.Type, bool], ...]
    math: _native.MathMode
    algorithm: _native.Algorithm
    padding_mode: _native.PaddingMode
    upsample: Sizes
    before: Around
    after: Around
    exact_sizes: bool = False
    direction: _native.Direction = _native.Direction.forward
    packs_weights: bool = False  # They are not read as `w` has them, but in a layout that the search chooses.

    def create(self, table: _native.TuningTable) -> _native.Convolution:
        layer = self._layer()
        first = [] if layer is None else first_of_layer(layer, table)
        if first:
            use_threads(self.threads)
            return first[0].resized(self.x.sizes)
        device = open_device(self.device, self.threads)
        made = _native.Convolution(device, self._describe(), table, self.exact_sizes)
        first[:] = [made]  # Other threads may be making this layer too, at other sizes.
        return made

    def reorder_weights(self, wanted: _native.Tensor, source: int, result: int) -> None:
        given = self._replace(packs_weights=False)._describe().weights
        _native.reorder(open_device(self.device, self.threads), given, wanted, source, result)

    def _layer(self) -> Hashable:
        """All but the sizes that can change. None if they cannot."""
        x, y = without_sizes(self.x), without_sizes(self.y)
        before, after = self.before, self.after
        if (
            self.exact_sizes
            or before.segments
            or after.segments
            or isinstance(x, Format)
            or isinstance(y, Format)
        ):
            return None
        operands = _beside(self.y, [*[step.operand for step in self.steps], *after.tensors, *after.results])
        rest = self._replace(
            x=_NONE, y=_NONE, steps=(), before=Around(0, (), before.text), after=Around(0, (), after.text)
        )
        return rest, x, y, _beside(self.x, before.tensors), operands, tuple([step[:3] for step in self.steps])

    def _describe(self) -> _native.Description:
        weights = self.w or _NONE
        description = _geometry.describe(self.x, weights, self.bias, self.y, self.geometry, self.alignment)
        if self.packs_weights:
            description.weights = _native.Tensor(weights.type, description.weights.sizes, (), "any")
        description.direction = self.direction
        description.map = self.w is None
        description.math = self.math
        description.algorithm = self.algorithm
        description.padding_mode = self.padding_mode
        description.upsample = self.upsample
        description.post_ops = [
            _native.FusedOp(*step[:3], *_tensors(_beside(self.y, [step.operand]))) for step in self.steps
        ]
        for field, kind, per_channel in self.quantities:
            setattr(description, field, _native.Quantization(kind, per_channel))
        for name, whole, around in (("src", self.x, self.before), ("dst", self.y, self.after)):
            setattr(description, f"{name}_segments", _native.Segments(around.axis, _tensors(around.segments)))
            tensors, results = (_tensors(_beside(whole, some)) for some in (around.tensors, around.results))
            formula = _native.Formula(around.text, tensors, results)
            setattr(description, f"{name}_formula", formula)
        return description
