"""PyTorch's rules for the arguments and shapes of a convolution, and their translation into a description."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from . import _native
from ._errors import InputError

Sizes: TypeAlias = tuple[int, ...]
PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int] | Sequence[tuple[int, int]]

WORKSPACE_ALIGNMENT = 256


class Geometry(NamedTuple):
    stride: Sizes
    padding: Sizes  # before each axis, and then after each
    dilation: Sizes
    transposed: bool
    output_padding: Sizes
    groups: int


class Format(NamedTuple):
    type: _native.Type
    sizes: Sizes
    strides: Sizes  # in elements


class Dense(NamedTuple):
    """Stands for the format of x, of y or of a tensor as large as one of them, at any size."""

    type: _native.Type
    channels: int
    tag: str


def with_rank(given: Format, rank: int) -> Format:
    """Leading axes of one element, as broadcasting adds them."""
    missing = rank - len(given.sizes)
    return Format(given.type, (1,) * missing + given.sizes, (0,) * missing + given.strides)


def _integer(value: Any, name: str) -> int:
    """Plans are looked up by these, so a tensor, which may change later, must not stand for its value."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} holds {value!r}, but must hold integers") from None
    if abs(number) >= 2**62:
        raise InputError(f"{name} holds {value}, which is past every limit")
    return number


def listed(value: Any) -> Any:
    """The present values of an array, as a number or lists. Anything else stays as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def _spread(value: Any, rank: int, name: str) -> list[Any]:
    value = listed(value)
    if not isinstance(value, (tuple, list)):
        return [value] * rank
    if len(value) not in (1, rank):
        raise InputError(f"{name} is {value}, but needs one value, or one for each of the {rank} axes")
    return list(value) * (rank // len(value))


def per_axis(value: Any, rank: int, name: str) -> Sizes:
    return tuple([_integer(one, name) for one in _spread(value, rank, name)])


def padding_sides(padding: Any, rank: int) -> Sizes:
    """From numbers or (before, after) pairs: the padding before each axis, and then after each."""
    sides = [listed(side) for side in _spread(padding, rank, "padding")]
    if not any(isinstance(side, (tuple, list)) for side in sides):
        return per_axis(sides, rank, "padding") * 2
    if any(not isinstance(pair, (tuple, list)) or len(pair) != 2 for pair in sides):
        raise InputError(f"padding is {padding}, but must hold only numbers or only (before, after) pairs")
    return tuple([_integer(pair[end], "padding") for end in (0, 1) for pair in sides])


def _padding_of(padding: Any, taps: Sequence[int], stride: Sizes, dilation: Sizes, transposed: bool) -> Sizes:
    rank = len(stride)
    if not isinstance(padding, str):
        return padding_sides(padding, rank)
    if transposed:
        raise InputError(f"padding is {padding!r}, but a transposed convolution needs numbers")
    if padding == "valid":
        return (0,) * (2 * rank)
    if padding != "same":
        raise InputError(f"padding is {padding!r}, but the only names are 'same' and 'valid'")
    if any(step != 1 for step in stride):
        raise InputError(f"padding='same' needs stride 1, but the stride is {stride}")
    totals = [dilation[i] * (taps[2 + i] - 1) for i in range(rank)]
    return tuple([total // 2 for total in totals] + [total - total // 2 for total in totals])


def make_geometry(
    weight_sizes: Sequence[int],
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    transposed: bool,
    output_padding: PerAxis,
    groups: int,
) -> Geometry:
    rank = len(weight_sizes) - 2
    if not 1 <= rank <= 3:
        raise InputError(f"weight has shape {tuple(weight_sizes)}, but needs 3 to 5 dimensions")
    steps = per_axis(stride, rank, "stride")
    gaps = per_axis(dilation, rank, "dilation")
    sides = _padding_of(padding, weight_sizes, steps, gaps, transposed)
    extra = per_axis(output_padding, rank, "output_padding")
    return Geometry(steps, sides, gaps, transposed, extra, _integer(groups, "groups"))


def upsampled(sizes: Sizes, factors: Sizes) -> Sizes:
    if min(factors) < 1:
        raise InputError(f"upsample is {factors}, but must be positive")
    if len(sizes) != len(factors) + 2:
        return sizes  # which `output_sizes` refuses
    return sizes[:2] + tuple([size * factor for size, factor in zip(sizes[2:], factors, strict=True)])


def output_sizes(x: Sequence[int], weight: Sequence[int], geometry: Geometry) -> Sizes:
    stride, padding, dilation, transposed, output_padding, groups = geometry
    rank = len(stride)
    if len(x) != len(weight):
        raise InputError(f"the input has shape {tuple(x)}, but weight {tuple(weight)} needs {rank + 2} axes")
    if groups < 1 or weight[0] % groups != 0:
        raise InputError(f"groups is {groups}, but must be positive and divide weight's {weight[0]} rows")
    channels = weight[0] if transposed else weight[1] * groups
    if x[1] != channels:
        raise InputError(
            f"the input {tuple(x)} has {x[1]} channels, but weight {tuple(weight)} with groups={groups} "
            f"expects {channels}; the axes are [n, channels, spatial...] whatever their order in memory"
        )
    sizes = [x[0], weight[1] * groups if transposed else weight[0]]
    for i in range(rank):
        if stride[i] < 1 or dilation[i] < 1:
            raise InputError(f"stride is {stride} and dilation is {dilation}, but both must be positive")
        span = dilation[i] * (weight[2 + i] - 1) + 1
        added = padding[i] + padding[rank + i]
        if transposed:
            sizes.append((x[2 + i] - 1) * stride[i] + span - added + output_padding[i])
        else:
            sizes.append((x[2 + i] + added - span) // stride[i] + 1)
        if sizes[-1] < 1:
            raise InputError(
                f"along axis {2 + i}, an input of {x[2 + i]} with padding {padding[i]} and "
                f"{padding[rank + i]} and a filter that spans {span} leave no output"
            )
    return tuple(sizes)


def check_bias(bias: Sizes, output: Sizes) -> None:
    if bias != output[1:2]:
        raise InputError(f"bias has shape {bias}, but the output has {output[1]} channels")


def is_channels_last(sizes: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the strides grow from the channels through the pixels to the batch. Like PyTorch, it reads
    ambiguous strides as channels-first."""
    least = strides[1]
    if least == 0:
        return False
    for dim in (1, *range(len(sizes) - 1, 1, -1), 0):
        if sizes[dim] == 0 or strides[dim] < least or (dim == 0 and least == strides[1]):
            return False
        least = strides[dim] * sizes[dim]
    return True


def dense_strides(sizes: Sequence[int], channels_last: bool) -> Sizes:
    order = list(range(len(sizes) - 1, -1, -1))
    if channels_last:
        order = [1, *order[:-2], 0]
    strides = [0] * len(sizes)
    step = 1
    for dim in order:
        strides[dim] = step
        step *= max(sizes[dim], 1)
    return tuple(strides)


def without_sizes(one: Format) -> Dense | Format:
    """It stays as it is unless it is dense. With one channel, channels-last strides are those of no tag."""
    if len(one.sizes) > 2 and one.strides[1] == 1 and one.strides == dense_strides(one.sizes, True):
        return Dense(one.type, one.sizes[1], "axb") if one.sizes[1] > 1 else one
    is_plain = len(one.sizes) > 2 and one.strides == dense_strides(one.sizes, False)
    return Dense(one.type, one.sizes[1], "abx") if is_plain else one


def native_tensor(one: Dense | Format, sizes: Sizes = ()) -> _native.Tensor:
    return _native.Tensor(one.type, sizes, (), one.tag) if isinstance(one, Dense) else _native.Tensor(*one)


def alignment_of(address_bits: int) -> int:
    """The alignment to plan for, from the OR of all addresses."""
    address_bits |= 16
    return address_bits & -address_bits


def describe(
    x: Format, weight: Format, bias: Format | None, y: Format, geometry: Geometry, alignment: int
) -> _native.Description:
    if geometry.transposed:
        # PyTorch keeps these as [ic, oc/g, taps...], and convjit wants [g, oc/g, ic/g, taps...].
        (inputs, outputs, *taps), (input_step, output_step, *tap_steps) = weight.sizes, weight.strides
        inputs //= geometry.groups
        sizes = (geometry.groups, outputs, inputs, *taps)
        weight = Format(weight.type, sizes, (inputs * input_step, output_step, input_step, *tap_steps))
    rank = len(geometry.stride)
    description = _native.Description()
    description.transposed = geometry.transposed
    description.src = native_tensor(without_sizes(x), x.sizes)
    description.weights = _native.Tensor(*weight)
    description.dst = native_tensor(without_sizes(y), y.sizes)
    if bias is not None:
        check_bias(bias.sizes, y.sizes)
        description.bias = _native.Tensor(*bias)
    description.stride = geometry.stride
    description.padding = geometry.padding[:rank]
    description.padding_end = geometry.padding[rank:]
    description.dilation = geometry.dilation
    if geometry.transposed:
        description.output_padding = geometry.output_padding
    description.groups = geometry.groups
    description.alignment = alignment
    return description
