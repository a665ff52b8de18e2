"""Arrays that a convolution takes as one, without copying them together."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ._arrays import Library, Operand
from ._errors import InputError
from ._geometry import Format, dense_strides, is_channels_last, with_rank


class Concatenation(NamedTuple):
    arrays: tuple[Any, ...]
    axis: int


def concat(arrays: Sequence[Any], axis: int = 0) -> Any:
    """Stands for the arrays end to end along `axis`, as `x` or `out` of a convolution. Nothing is copied."""
    if not isinstance(arrays, (tuple, list)) or not arrays:
        raise TypeError("concat needs a list of one or more arrays")
    return Concatenation(tuple(arrays), operator.index(axis))


def arrays_of(given: Any) -> tuple[Any, ...]:
    return given.arrays if isinstance(given, Concatenation) else (given,)


class Joined(NamedTuple):
    """A tensor of a call, in one array or in several."""

    whole: Format  # as the caller sees it
    operands: list[Operand]
    axis_from_end: int = 0

    def segments(self, rank: int) -> tuple[int, tuple[Format, ...]]:
        """The axis and the formats over `rank` axes, or no formats for one array."""
        if len(self.operands) == 1:
            return 1, ()
        return rank - self.axis_from_end, tuple([with_rank(one.format, rank) for one in self.operands])

    def addresses(self, locate: Callable[[Operand], int]) -> tuple[int, list[int]]:
        """The address of one array, or else 0 and those of the segments."""
        found = [locate(one) for one in self.operands]
        return (found[0], []) if len(found) == 1 else (0, found)


def join(given: Any, name: str, library: Library, writable: bool = False) -> Joined:
    if not isinstance(given, Concatenation):
        operand = library.share(given, name, writable)
        return Joined(operand.format, [operand])
    operands = [
        library.share(array, f"array {i} of {name}", writable) for i, array in enumerate(given.arrays)
    ]
    kind, first, _ = operands[0].format
    if not -len(first) <= given.axis < len(first):
        raise InputError(f"{name} is concatenated along axis {given.axis}, but its arrays have {len(first)}")
    axis = given.axis % len(first)
    for operand in operands:
        sizes = operand.format.sizes
        if len(sizes) != len(first) or sizes[:axis] + sizes[axis + 1 :] != first[:axis] + first[axis + 1 :]:
            raise InputError(
                f"{operand.name} has shape {sizes}, which differs from {first} beside axis {axis}"
            )
        if operand.format.type != kind:
            raise InputError(
                f"{operand.name} has dtype {operand.format.type.name}, but the first has {kind.name}"
            )
    # A stream's first chunk may have no history.
    operands = [one for one in operands if one.format.sizes[axis] > 0] or operands[:1]
    longest = max((one.format for one in operands), key=lambda one: one.sizes[axis])
    if len(operands) == 1:
        return Joined(longest, operands)
    whole = (*first[:axis], sum(one.format.sizes[axis] for one in operands), *first[axis + 1 :])
    strides = dense_strides(whole, len(whole) > 2 and is_channels_last(longest.sizes, longest.strides))
    return Joined(Format(kind, whole, strides), operands, len(first) - axis)
