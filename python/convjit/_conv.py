"""`conv` and `conv_transpose` over DLPack arrays."""

import functools
import math
import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar

from . import _geometry, _native
from ._arrays import Library, Operand, library_of, note_written
from ._devices import open_device
from ._errors import InputError
from ._geometry import Format, Geometry, Padding, PerAxis

Array = TypeVar("Array")
PostOp: TypeAlias = str | tuple[Any, ...]
Math: TypeAlias = Literal["strict", "tf32", "bf16", "f16"]
Algorithm: TypeAlias = Literal["direct", "winograd", "auto"]


class Quantization(TypedDict, total=False):
    x_scale: Any
    w_scale: Any
    out_scale: Any
    x_zero_point: Any
    w_zero_point: Any
    out_zero_point: Any


# In the order that a run takes their addresses.
_QUANTITY_FIELDS = {
    "x_scale": "src_scale",
    "w_scale": "weights_scale",
    "out_scale": "dst_scale",
    "x_zero_point": "src_zero_point",
    "w_zero_point": "weights_zero_point",
    "out_zero_point": "dst_zero_point",
}

_Kind = _native.PostOpKind
# The kind, its alpha and beta, and how many of those the caller may give. None stands for an array.
_POST_OPS: dict[str, tuple[_native.PostOpKind, tuple[float, float], int | None]] = {
    "relu": (_Kind.relu, (0, 0), 0),
    "leaky_relu": (_Kind.relu, (0.01, 0), 1),
    "clip": (_Kind.clip, (-math.inf, math.inf), 2),
    "elu": (_Kind.elu, (1, 0), 1),
    "silu": (_Kind.swish, (1, 0), 0),
    "gelu": (_Kind.gelu, (0, 0), 0),
    "gelu_tanh": (_Kind.gelu_tanh, (0, 0), 0),
    "sigmoid": (_Kind.sigmoid, (0, 0), 0),
    "tanh": (_Kind.tanh, (0, 0), 0),
    "mish": (_Kind.mish, (0, 0), 0),
    "hardswish": (_Kind.hardswish, (1 / 6, 0.5), 0),
    "add": (_Kind.add, (0, 0), None),
    "mul": (_Kind.mul, (0, 0), None),
    "prelu": (_Kind.prelu, (0, 0), None),
}


class _Step(NamedTuple):
    kind: _native.PostOpKind
    alpha: float
    beta: float
    operand: Format = Format(_native.Type.automatic, (), ())


class _Problem(NamedTuple):
    device: str
    threads: int | None
    x: Format
    w: Format
    bias: Format | None
    y: Format
    geometry: Geometry
    alignment: int
    steps: tuple[_Step, ...]
    quantities: tuple[tuple[str, _native.Type, bool], ...]
    math: _native.MathMode
    algorithm: _native.Algorithm


# A plan that a CUDA graph has captured outlives this cache, since its run pins it.
@functools.lru_cache(maxsize=1024)
def _plan(problem: _Problem) -> _native.Convolution:
    description = _geometry.describe(*problem[2:8])
    description.math = problem.math
    description.algorithm = problem.algorithm
    description.post_ops = [
        _native.FusedOp(*step[:3], _native.Tensor(*step.operand)) for step in problem.steps
    ]
    for field, kind, per_channel in problem.quantities:
        setattr(description, field, _native.Quantization(kind, per_channel))
    return _native.Convolution(
        open_device(problem.device, problem.threads), description, _native.TuningTable()
    )


def _choose(name: str, value: object, known: Mapping[str, Any]) -> Any:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"{name} is {value!r}, but must be one of {', '.join(known)}")
    return known[value]


def _type_of(dtype: Any) -> _native.Type:
    name = getattr(dtype, "__name__", str(dtype).removeprefix("torch."))
    kind: _native.Type = _choose("dtype", name, dict(list(_native.Type.__members__.items())[1:]))
    return kind


def _with_rank(given: Format, rank: int) -> Format:
    """Leading axes of one element, as broadcasting adds them."""
    missing = rank - len(given.sizes)
    return Format(given.type, (1,) * missing + given.sizes, (0,) * missing + given.strides)


def _read_post_ops(
    post_ops: Sequence[PostOp], library: Library, rank: int
) -> tuple[list[_Step], list[Operand]]:
    if not isinstance(post_ops, Iterable):
        raise TypeError(f"post_ops is {post_ops!r}, but must be a list")
    steps, operands = [], []
    for position, given in enumerate([post_ops] if isinstance(post_ops, str) else post_ops):
        field = f"post_ops[{position}]"
        words: Sequence[Any] = given if isinstance(given, (tuple, list)) and given else (given,)
        name, values = words[0], words[1:]
        if not isinstance(name, str):
            raise InputError(
                f'{field} does not start with a name; write the steps as ["relu", ("clip", 0, 6)]'
            )
        kind, defaults, count = _choose(field, name, _POST_OPS)
        if count is None:
            if len(values) != 1:
                raise InputError(f"{field} needs one array, as in ({name!r}, array)")
            operands.append(library.share(values[0], field))
            steps.append(_Step(kind, 0, 0, _with_rank(operands[-1].format, rank)))
        elif len(values) <= count and all(isinstance(value, numbers.Real) for value in values):
            alpha, beta = tuple(values) + defaults[len(values) :]
            steps.append(_Step(kind, float(alpha), float(beta)))
        else:
            raise InputError(f"{field} gives {name} {values}, but it takes at most {count} numbers")
    return steps, operands


def _read_quantities(quantization: Quantization, library: Library, channels: int) -> dict[str, Operand]:
    if not isinstance(quantization, Mapping):
        raise TypeError(f"quantization has type {type(quantization).__name__}, but must be a dictionary")
    quantities = {}
    for name, array in quantization.items():
        field = _choose("a key of quantization", name, _QUANTITY_FIELDS)
        operand = library.share(array, name)
        _, sizes, strides = operand.format
        if math.prod(sizes) != 1 and (sizes != (channels,) or strides != (1,) or name.startswith("x_")):
            per_channel = "" if name.startswith("x_") else f", or {channels} adjacent ones"
            raise InputError(
                f"{name} has shape {sizes} and strides {strides}, but needs one value{per_channel}"
            )
        quantities[field] = operand
    return quantities


def _convolve(
    x: Any,
    w: Any,
    bias: Any,
    shape_arguments: tuple[PerAxis, Padding, PerAxis, bool, PerAxis, int],
    post_ops: Sequence[PostOp],
    quantization: Quantization | None,
    dtype: Any,
    math_mode: Math,
    algorithm: Algorithm,
    out: Any,
    stream: Any,
) -> Any:
    library = library_of(x, stream)
    src, weights = library.share(x, "x"), library.share(w, "w")
    offsets = None if bias is None else library.share(bias, "bias")
    geometry = _geometry.make_geometry(weights.format.sizes, *shape_arguments)
    rank = len(weights.format.sizes)
    batched = len(src.format.sizes) != rank - 1
    x_format = src.format if batched else _with_rank(src.format, rank)
    sizes = _geometry.output_sizes(x_format.sizes, weights.format.sizes, geometry)
    shape = sizes if batched else sizes[1:]
    steps, operands = _read_post_ops(post_ops, library, rank)
    quantities = _read_quantities(quantization or {}, library, sizes[1])
    inputs = [src, weights, *([offsets] if offsets else []), *operands, *quantities.values()]

    kind = None if dtype is None else _type_of(dtype)
    result = out
    if out is None:
        if kind is None:
            # A sum of 8-bit integers would saturate in their own type, unless it is scaled back.
            is_sum = x_format.type.name.endswith("int8") and "dst_scale" not in quantities
            wide = (
                _native.Type.float32
                if {"src_scale", "weights_scale"} & set(quantities)
                else _native.Type.int32
            )
            kind = wide if is_sum else x_format.type
        channels_last = batched and _geometry.is_channels_last(x_format.sizes, x_format.strides)
        with library.allocating():
            result = (library.empty_channels_last if channels_last else library.empty)(kind, shape)
    dst = library.share(result, "out", writable=True)
    if out is not None:
        _check_out(dst, shape, kind, inputs)

    problem = _Problem(
        library.device,
        library.threads(),
        x_format,
        weights.format,
        offsets.format if offsets else None,
        _with_rank(dst.format, rank),
        geometry,
        _geometry.alignment_of(functools.reduce(operator.or_, (one.address for one in (*inputs, dst)))),
        tuple(steps),
        tuple((field, q.format.type, math.prod(q.format.sizes) > 1) for field, q in quantities.items()),
        _choose("math", math_mode, _native.MathMode.__members__),
        _choose("algorithm", algorithm, _native.Algorithm.__members__),
    )
    plan = _plan(problem)
    workspace = None
    if plan.workspace_bytes:
        with library.allocating():
            memory = library.empty(
                _native.Type.uint8, (plan.workspace_bytes + _geometry.WORKSPACE_ALIGNMENT,)
            )
            workspace = library.share(memory, "the workspace")
    plan.run(
        library.stream or 0,
        workspace.address + -workspace.address % _geometry.WORKSPACE_ALIGNMENT if workspace else 0,
        src.address,
        weights.address,
        offsets.address if offsets else 0,
        dst.address,
        [quantities[field].address if field in quantities else 0 for field in _QUANTITY_FIELDS.values()],
        [operand.address for operand in operands],
        problem.threads is not None,
    )
    note_written(out)
    library.wait(dst)
    return library.adopt(result) if out is None else out


def _check_out(
    out: Operand, shape: tuple[int, ...], kind: _native.Type | None, inputs: list[Operand]
) -> None:
    if out.format.sizes != shape:
        raise InputError(f"out has shape {out.format.sizes}, but the result has {shape}")
    if kind not in (None, out.format.type):
        raise InputError(f"out has dtype {out.format.type.name}, which is not the dtype that is given")
    for operand in inputs:
        if out.overlaps(operand):
            raise InputError(f"out overlaps {operand.name}, but a convolution cannot run in place")


def conv(
    x: Array,
    w: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    post_ops: Sequence[PostOp] = (),
    quantization: Quantization | None = None,
    dtype: Any = None,
    math: Math = "strict",
    algorithm: Algorithm = "direct",
    out: Array | None = None,
    stream: Any = None,
) -> Array:
    """Convolves `x` [n, ic, spatial...] with `w` [oc, ic/groups, taps...] over 1 to 3 axes, as PyTorch does.

    The arrays are used where they lie, with any strides; the batch axis may be left out. The result is an
    array of x's kind, and channels-last if x is.

    Args:
        padding: A number, one for each axis, a (before, after) pair for each axis, "same" or "valid".
        post_ops: Fused steps that follow the bias, such as `[("add", residual), "relu", ("clip", 0, 6)]`.
        quantization: Arrays under the keys x_scale, w_scale, out_scale, x_zero_point, w_zero_point and
            out_zero_point.
        dtype: The result's, if not x's.
        math: What float32 inputs may be rounded to before they are multiplied.
        algorithm: "winograd" and "auto" allow a faster algorithm for 3x3 filters, which rounds more.
        out: Receives the result, and is returned. It must not overlap an input.
        stream: The CUDA stream to run on, if not the array library's current one.
    """
    shape_arguments = (stride, padding, dilation, False, 0, groups)
    result: Array = _convolve(
        x, w, bias, shape_arguments, post_ops, quantization, dtype, math, algorithm, out, stream
    )
    return result


def conv_transpose(
    x: Array,
    w: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    post_ops: Sequence[PostOp] = (),
    quantization: Quantization | None = None,
    dtype: Any = None,
    math: Math = "strict",
    algorithm: Algorithm = "direct",
    out: Array | None = None,
    stream: Any = None,
) -> Array:
    """The transposed convolution of `x` with `w` [ic, oc/groups, taps...], with PyTorch's order of arguments.

    `output_padding` lengthens the end of each axis. All else is as in `conv`.
    """
    shape_arguments = (stride, padding, dilation, True, output_padding, groups)
    result: Array = _convolve(
        x, w, bias, shape_arguments, post_ops, quantization, dtype, math, algorithm, out, stream
    )
    return result
