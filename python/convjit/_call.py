"""One call of `conv`, `conv_transpose` or `formula.apply`: from its arrays to a plan, and its run."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import _geometry, _native
from ._arrays import Library, Operand, choose, library_of, note_written, type_of
from ._attributes import QUANTITY_FIELDS, PostOp, Quantization, read_post_ops, read_quantities
from ._errors import InputError
from ._geometry import Format, Padding, PerAxis, with_rank
from ._places import place_of
from ._problem import Around, Problem
from ._segments import Joined, arrays_of, join
from ._values import Term, Traced, trace


class Options(NamedTuple):
    """The keyword arguments of a call."""

    padding_mode: str = "zeros"
    upsample: PerAxis = 1
    before: Callable[[Any], Any] | None = None
    post_ops: Sequence[PostOp] = ()
    after: Callable[[Any], Any] | None = None
    quantization: Quantization | None = None
    dtype: Any = None
    math: str = "strict"
    algorithm: str = "direct"
    out: Any = None
    stream: Any = None
    device: str | None = None


_NO_TABLE = _native.TuningTable()


# A plan that a CUDA graph has captured outlives this cache, since its run pins it.
@functools.lru_cache(maxsize=1024)
def _plan(problem: Problem) -> _native.Convolution:
    return problem.create(_NO_TABLE)


def _default_type(x: _native.Type, quantities: dict[str, Operand], has_formula: bool) -> _native.Type:
    # A sum of 8-bit integers would saturate in their own type, unless it is scaled back.
    if not x.name.endswith("int8") or "dst_scale" in quantities:
        return x
    is_real = has_formula or {"src_scale", "weights_scale"} & set(quantities)
    return _native.Type.float32 if is_real else _native.Type.int32


class _Results:
    """The arrays that a call writes, one for each value."""

    def __init__(self, values: Sequence[Term], is_tuple: bool, out: Any, library: Library) -> None:
        self.values = values
        self.is_tuple = is_tuple
        self.library = library
        self.given = [None] * len(values) if out is None else out if is_tuple else [out]
        if type(self.given) not in (tuple, list) or len(self.given) != len(values):
            raise InputError(
                f"after returns {len(values)} values, so out must be a tuple of as many arrays or None"
            )
        self.arrays: list[Any] = []
        self.shared: list[Joined] = []

    def allocate(
        self, x: Format, asked: _native.Type | None, default: _native.Type, inputs: list[Operand]
    ) -> None:
        real = _native.Type.float64 if x.type == _native.Type.float64 else _native.Type.float32
        for number, (value, out) in enumerate(zip(self.values, self.given, strict=True)):
            kind = value.kind or (asked if value.is_pointwise else None)
            if out is None:
                last = (
                    value.is_pointwise and value.shape == value.sizes and _geometry.is_channels_last(*x[1:])
                )
                with self.library.allocating():
                    empty = self.library.empty_channels_last if last else self.library.empty
                    array = empty(kind or (default if value.is_pointwise else real), value.shape)
            self.arrays.append(array if out is None else out)
            shared = join(
                self.arrays[-1], f"out[{number}]" if self.is_tuple else "out", self.library, writable=True
            )
            if out is not None:
                self._check(shared, value, kind, inputs)
            if len(shared.operands) > 1 and (number > 0 or not value.is_pointwise):
                raise InputError(
                    f"out[{number}] is a concatenation, which only the convolution's own result may be"
                )
            self.shared.append(shared)

    def _check(self, out: Joined, value: Term, kind: _native.Type | None, inputs: list[Operand]) -> None:
        name = f"out[{len(self.shared)}]" if self.is_tuple else "out"
        if out.whole.sizes != value.shape:
            raise InputError(f"{name} has shape {out.whole.sizes}, but the result has {value.shape}")
        if kind not in (None, out.whole.type):
            raise InputError(f"{name} has dtype {out.whole.type.name}, which is not the dtype that is given")
        others = [*inputs, *self.operands()]
        for operand in out.operands:
            for other in others:
                if operand.overlaps(other):
                    raise InputError(
                        f"{operand.name} overlaps {other.name}, but a convolution cannot run in place"
                    )
            others.append(operand)

    def operands(self) -> list[Operand]:
        return [operand for one in self.shared for operand in one.operands]

    def formats(self) -> list[Format]:
        """Over all axes, as the library takes them."""
        formats = []
        for value, shared in zip(self.values, self.shared, strict=True):
            steps = dict(zip(value.axes or (), shared.whole.strides, strict=True))
            formats.append(
                Format(
                    shared.whole.type, value.sizes, tuple([steps.get(i, 0) for i in range(len(value.sizes))])
                )
            )
        return formats

    def finish(self) -> Any:
        for out in self.given:
            for array in arrays_of(out):
                note_written(array)
        arrays = [
            self.library.adopt(array) if out is None else out
            for array, out in zip(self.arrays, self.given, strict=True)
        ]
        return tuple(arrays) if self.is_tuple else arrays[0]


def run(
    x: Any,
    w: Any,
    bias: Any,
    shape_arguments: tuple[PerAxis, Padding, PerAxis, bool, PerAxis, int] | None,
    options: Options,
) -> Any:
    """Without `shape_arguments` it is a map, which has no weights."""
    library = library_of(arrays_of(x)[0], options.stream)
    place = place_of(library, options.device)
    src = join(x, "x", library)
    weights = library.share(w, "w") if shape_arguments else None
    offsets = None if bias is None else library.share(bias, "bias")
    if weights is None and not 3 <= len(src.whole.sizes) <= 5:
        raise InputError(f"x has shape {src.whole.sizes}, but needs batch, channels and 1 to 3 spatial axes")
    taps = weights.format.sizes if weights else src.whole.sizes[1:2] * 2 + (1,) * (len(src.whole.sizes) - 2)
    geometry = _geometry.make_geometry(taps, *(shape_arguments or (1, 0, 1, False, 0, 1)))
    rank = len(taps)
    batched = len(src.whole.sizes) != rank - 1
    x_format = src.whole if batched else with_rank(src.whole, rank)
    upsample = _geometry.per_axis(options.upsample, rank - 2, "upsample")
    sizes = _geometry.output_sizes(_geometry.upsampled(x_format.sizes, upsample), taps, geometry)

    steps, operands = read_post_ops(options.post_ops, library, rank)
    quantities = read_quantities(options.quantization or {}, library, sizes[1])
    plain = Traced("", [], (), [Term("x", sizes, tuple(range(0 if batched else 1, rank)), True)], False)
    before = (
        plain if options.before is None else trace(options.before, "before", x_format.sizes, batched, library)
    )
    after = plain if options.after is None else trace(options.after, "after", sizes, batched, library)
    operands += before.operands + after.operands
    inputs = [*src.operands, *filter(None, (weights, offsets)), *operands, *quantities.values()]

    results = _Results(after.values, after.is_tuple, options.out, library)
    default = _default_type(x_format.type, quantities, options.after is not None)
    results.allocate(x_format, None if options.dtype is None else type_of(options.dtype), default, inputs)
    formats = results.formats()
    own = results.shared[0] if after.values[0].is_pointwise else None
    further = 1 if own else 0
    problem = Problem(
        place.device,
        place.threads,
        x_format,
        weights.format if weights else None,
        offsets.format if offsets else None,
        formats[0]
        if own
        else Format(
            default, sizes, _geometry.dense_strides(sizes, _geometry.is_channels_last(*x_format[1:]))
        ),
        geometry,
        _geometry.alignment_of(
            functools.reduce(operator.or_, (one.address for one in (*inputs, *results.operands())))
        ),
        tuple(steps),
        tuple((field, q.format.type, math.prod(q.format.sizes) > 1) for field, q in quantities.items()),
        choose("math", options.math, _native.MathMode.__members__),
        choose("algorithm", options.algorithm, _native.Algorithm.__members__),
        choose("padding_mode", options.padding_mode, _native.PaddingMode.__members__),
        upsample,
        Around(*src.segments(rank), before.text, before.tensors),
        Around(
            *(own.segments(rank) if own else (1, ())), after.text, after.tensors, tuple(formats[further:])
        ),
    )
    plan = _plan(problem)
    src_address, src_segments = src.addresses(place.address)
    dst_address, dst_segments = own.addresses(place.result_address) if own else (0, [])
    plan.run(
        library.stream or 0,
        place.workspace(plan.workspace_bytes),
        src_address,
        place.address(weights),
        place.address(offsets),
        dst_address,
        [place.address(quantities.get(field)) for field in QUANTITY_FIELDS.values()],
        [place.address(operand) for operand in operands],
        [place.result_address(shared.operands[0]) for shared in results.shared[further:]],
        src_segments + dst_segments,
        problem.threads is not None,
    )
    place.fetch(results.operands())
    return results.finish()
