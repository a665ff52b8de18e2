"""The `post_ops` and `quantization` of a call."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypedDict

from . import _native
from ._arrays import Library, Operand, choose
from ._errors import InputError
from ._geometry import Format, with_rank

PostOp: TypeAlias = str | tuple[Any, ...]


class Quantization(TypedDict, total=False):
    x_scale: Any
    w_scale: Any
    out_scale: Any
    x_zero_point: Any
    w_zero_point: Any
    out_zero_point: Any


# In the order that a run takes their addresses.
QUANTITY_FIELDS = {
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


class Step(NamedTuple):
    kind: _native.PostOpKind
    alpha: float
    beta: float
    operand: Format = Format(_native.Type.automatic, (), ())


def read_post_ops(
    post_ops: Sequence[PostOp], library: Library, rank: int
) -> tuple[list[Step], list[Operand]]:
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
        kind, defaults, count = choose(field, name, _POST_OPS)
        if count is None:
            if len(values) != 1:
                raise InputError(f"{field} needs one array, as in ({name!r}, array)")
            operands.append(library.share(values[0], field))
            steps.append(Step(kind, 0, 0, with_rank(operands[-1].format, rank)))
        elif len(values) <= count and all(isinstance(value, numbers.Real) for value in values):
            alpha, beta = tuple(values) + defaults[len(values) :]
            steps.append(Step(kind, float(alpha), float(beta)))
        else:
            raise InputError(f"{field} gives {name} {values}, but it takes at most {count} numbers")
    return steps, operands


def read_quantities(quantization: Quantization, library: Library, channels: int) -> dict[str, Operand]:
    if not isinstance(quantization, Mapping):
        raise TypeError(f"quantization has type {type(quantization).__name__}, but must be a dictionary")
    quantities = {}
    for name, array in quantization.items():
        field = choose("a key of quantization", name, QUANTITY_FIELDS)
        operand = library.share(array, name)
        _, sizes, strides = operand.format
        if math.prod(sizes) != 1 and (sizes != (channels,) or strides != (1,) or name.startswith("x_")):
            per_channel = "" if name.startswith("x_") else f", or {channels} adjacent ones"
            raise InputError(
                f"{name} has shape {sizes} and strides {strides}, but needs one value{per_channel}"
            )
        quantities[field] = operand
    return quantities
