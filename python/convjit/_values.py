"""Symbolic values, and the tracing of a Python function into the text of a formula."""

import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from . import _native
from ._arrays import Library, Operand, type_of
from ._errors import InputError
from ._geometry import Format, Sizes

_Type = _native.Type
_CASTS = {
    _Type.float32: "f32",
    _Type.float16: "f16",
    _Type.bfloat16: "bf16",
    _Type.float8_e4m3fn: "f8_e4m3",
    _Type.float8_e5m2: "f8_e5m2",
    _Type.int32: "s32",
    _Type.int8: "s8",
    _Type.uint8: "u8",
}
_CHANNELS = 1


class _Reduction(NamedTuple):
    axes: tuple[int, ...] | None
    keepdims: bool
    groups: int | None


def _has_axes(value: Any) -> bool:
    return isinstance(value, Value) and value.has_axes


class Value:
    """A function of its operands, which are values, arrays and numbers."""

    # NumPy then leaves `array * value` to the value.
    __array_ufunc__ = None

    def __init__(self, function: str, operands: tuple[Any, ...], details: Any = None) -> None:
        self.function = function
        self.operands = operands
        self.details = details
        # The element and reductions know which axes they have. An array learns that from them.
        self.has_axes: bool = not operands or isinstance(details, _Reduction) or any(map(_has_axes, operands))

    def __bool__(self) -> NoReturn:
        raise TypeError("a symbolic value is neither true nor false; choose with convjit.formula.where")

    def __neg__(self) -> "Value":
        return call("-", self)

    def __abs__(self) -> "Value":
        return call("abs", self)

    def __pow__(self, exponent: float) -> "Value":
        if not isinstance(exponent, numbers.Real):
            raise TypeError(f"an exponent has type {type(exponent).__name__}, but must be a number")
        return call("pow", self, exponent)

    def __add__(self, other: Any) -> "Value":
        return call("+", self, other)

    def __radd__(self, other: Any) -> "Value":
        return call("+", other, self)

    def __sub__(self, other: Any) -> "Value":
        return call("-", self, other)

    def __rsub__(self, other: Any) -> "Value":
        return call("-", other, self)

    def __mul__(self, other: Any) -> "Value":
        return call("*", self, other)

    def __rmul__(self, other: Any) -> "Value":
        return call("*", other, self)

    def __truediv__(self, other: Any) -> "Value":
        return call("/", self, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return call("/", other, self)

    def __lt__(self, other: Any) -> "Value":
        return call("<", self, other)

    def __le__(self, other: Any) -> "Value":
        return call("<=", self, other)

    def __gt__(self, other: Any) -> "Value":
        return call("<", other, self)

    def __ge__(self, other: Any) -> "Value":
        return call("<=", other, self)

    def __eq__(self, other: Any) -> "Value":  # type: ignore[override]
        return call("==", self, other)

    def __ne__(self, other: Any) -> "Value":  # type: ignore[override]
        return call("!=", self, other)

    __hash__ = None  # type: ignore[assignment]


def call(function: str, *operands: Any) -> Value:
    return Value(function, operands)


def cast(x: Any, dtype: Any) -> Value:
    """The value that `dtype` would hold. A result of `after` that ends in a cast has that type."""
    kind = type_of(dtype)
    if kind not in _CASTS:
        raise InputError(
            f"a formula casts to {kind.name}, but can only to {', '.join(one.name for one in _CASTS)}"
        )
    return Value("cast", (x,), kind)


def reduce(
    function: str, x: Any, axis: int | Sequence[int] | None, keepdims: bool, groups: int | None
) -> Value:
    axes = (
        None if axis is None else tuple(map(operator.index, axis if isinstance(axis, Sequence) else [axis]))
    )
    return Value(
        function, (x,), _Reduction(axes, keepdims, None if groups is None else operator.index(groups))
    )


class Term(NamedTuple):
    """A value that has been written down."""

    name: str
    sizes: Sizes  # over all axes of the tensor, with 1 where it is reduced or broadcast
    axes: tuple[int, ...] | None  # those that its shape shows; None if it takes them from what it meets
    is_pointwise: bool = False  # It has an element for each of the tensor.
    kind: _native.Type | None = None  # if it ends in a cast

    @property
    def shape(self) -> Sizes:
        return tuple([self.sizes[axis] for axis in self.axes or ()])


class Traced(NamedTuple):
    text: str
    operands: list[Operand]
    tensors: tuple[Format, ...]  # the operands, over all axes
    values: list[Term]
    is_tuple: bool


class _Writer:
    """Writes one assignment for each value, and shares each array once."""

    def __init__(
        self, field: str, element: Value, sizes: Sizes, axes: tuple[int, ...], library: Library
    ) -> None:
        self.field = field
        self.library = library
        self.whole = Term("x", sizes, axes, True)
        self.known: dict[tuple[int, tuple[int, ...] | None], Term] = {(id(element), None): self.whole}
        self.lines: list[str] = []
        self.operands: list[Operand] = []
        self.tensors: list[Format] = []

    def fail(self, message: str) -> NoReturn:
        raise InputError(f"{self.field}: {message}")

    def term(self, value: Any, axes: tuple[int, ...]) -> Term:
        """`axes` are those that an array is aligned to, unless a value beside it shows others."""
        if isinstance(value, numbers.Real):
            return Term(f"({float(value)!r})", (1,) * len(self.whole.sizes), None)
        key = (id(value), None if _has_axes(value) else axes)
        if key not in self.known:
            self.known[key] = self.write(value, axes) if isinstance(value, Value) else self.share(value, axes)
        return self.known[key]

    def share(self, array: Any, axes: tuple[int, ...]) -> Term:
        operand = self.library.share(array, f"array {len(self.operands)} of {self.field}")
        kind, shape, strides = operand.format
        if len(shape) > len(axes):
            self.fail(f"an array has shape {shape}, but meets a value of {len(axes)} axes")
        sizes, steps = [1] * len(self.whole.sizes), [0] * len(self.whole.sizes)
        for axis, size, step in zip(axes[len(axes) - len(shape) :], shape, strides, strict=True):
            whole = self.whole.sizes[axis]
            if size not in (1, whole) and (axis != _CHANNELS or size == 0 or whole % size != 0):
                self.fail(
                    f"an array of shape {shape} does not broadcast to {self.whole._replace(axes=axes).shape}"
                )
            sizes[axis], steps[axis] = size, step
        self.operands.append(operand)
        self.tensors.append(Format(kind, tuple(sizes), tuple(steps)))
        return Term(f"t{len(self.tensors) - 1}", tuple(sizes), None)

    def write(self, value: Value, axes: tuple[int, ...]) -> Term:
        if not value.operands:
            self.fail("it uses the symbolic value of another call")
        if isinstance(value.details, _Reduction):
            return self.write_reduction(value)
        shown = {self.term(one, axes).axes for one in value.operands if _has_axes(one)} - {()}
        longest = max(shown, key=lambda one: len(one or ()), default=() if _has_axes(value) else None)
        if any(one and longest and one != longest[-len(one) :] for one in shown):
            self.fail("values whose axes differ are combined; reduce with keepdims=True")
        terms = [self.term(one, longest or axes) for one in value.operands]
        names = [term.name for term in terms]
        kind = value.details
        if value.function[0].isalpha():
            text = f"{_CASTS[kind] if kind else value.function}({','.join(names)})"
        else:
            text = value.function.join(names) if len(names) == 2 else value.function + names[0]
        sizes = tuple(
            [0 if 0 in along else max(along) for along in zip(*(one.sizes for one in terms), strict=True)]
        )
        if longest == () and any(size != 1 for size in sizes):
            longest = axes
        return self.assign(text, Term("", sizes, longest, any(term.is_pointwise for term in terms), kind))

    def write_reduction(self, value: Value) -> Term:
        operand = self.term(value.operands[0], self.whole.axes or ())
        shown = self.whole.axes or () if operand.axes is None else operand.axes
        asked, keepdims, groups = value.details
        asked = range(len(shown)) if asked is None else asked
        if not asked or any(not -len(shown) <= axis < len(shown) for axis in asked):
            self.fail(f"{value.function} is over the axes {tuple(asked)}, but its operand has {len(shown)}")
        axes = [shown[axis] for axis in asked]
        sizes = [1 if axis in axes else size for axis, size in enumerate(operand.sizes)]
        text = ",".join([operand.name, *map(str, axes)])
        if groups is not None:
            sizes[_CHANNELS] = groups
            text += f",groups={groups}"
        kept = [axis for axis in shown if keepdims or axis not in axes or (groups and axis == _CHANNELS)]
        return self.assign(f"{value.function}({text})", Term("", tuple(sizes), tuple(kept)))

    def assign(self, text: str, term: Term) -> Term:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name}={text};")
        return term._replace(name=name)


def trace(
    function: Callable[[Any], Any], field: str, sizes: Sizes, batched: bool, library: Library
) -> Traced:
    """`sizes` are those of the function's tensor, with a batch axis even if it is not `batched`."""
    if not callable(function):
        raise TypeError(f"{field} has type {type(function).__name__}, but must be a function of one value")
    element = Value("x", ())
    returned = function(element)
    is_tuple = isinstance(returned, (tuple, list))
    axes = tuple(range(0 if batched else 1, len(sizes)))
    writer = _Writer(field, element, sizes, axes, library)
    values = list(returned) if is_tuple else [returned]
    if not values or not all(isinstance(value, Value) for value in values):
        writer.fail("it must return a symbolic value, or a tuple of them")
    try:
        terms = [writer.term(value, axes) for value in values]
    except RecursionError:
        raise InputError(
            f"{field}: it has more than the limit of 256 operations, arrays and numbers"
        ) from None
    terms = [term._replace(axes=axes) if term.axes is None else term for term in terms]
    return Traced(
        "".join(writer.lines) + ",".join(term.name for term in terms),
        writer.operands,
        tuple(writer.tensors),
        terms,
        is_tuple,
    )
