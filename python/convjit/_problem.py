"""All that a forward convolution with its fused work depends on, as a value to look plans up by."""

from collections.abc import Sequence
from typing import NamedTuple

from . import _geometry, _native
from ._attributes import Step
from ._devices import open_device
from ._geometry import Format, Geometry, Sizes


class Around(NamedTuple):
    """What is fused with x or with the result."""

    axis: int
    segments: tuple[Format, ...]
    text: str = ""
    tensors: tuple[Format, ...] = ()
    results: tuple[Format, ...] = ()


def _tensors(formats: Sequence[Format]) -> list[_native.Tensor]:
    return [_native.Tensor(*one) for one in formats]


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

    def create(self, table: _native.TuningTable) -> _native.Convolution:
        weights = self.w or Format(_native.Type.automatic, (), ())
        description = _geometry.describe(self.x, weights, self.bias, self.y, self.geometry, self.alignment)
        description.map = self.w is None
        description.math = self.math
        description.algorithm = self.algorithm
        description.padding_mode = self.padding_mode
        description.upsample = self.upsample
        description.post_ops = [
            _native.FusedOp(*step[:3], _native.Tensor(*step.operand)) for step in self.steps
        ]
        for field, kind, per_channel in self.quantities:
            setattr(description, field, _native.Quantization(kind, per_channel))
        for name, around in (("src", self.before), ("dst", self.after)):
            setattr(description, f"{name}_segments", _native.Segments(around.axis, _tensors(around.segments)))
            formula = _native.Formula(around.text, _tensors(around.tensors), _tensors(around.results))
            setattr(description, f"{name}_formula", formula)
        return _native.Convolution(open_device(self.device, self.threads), description, table)
