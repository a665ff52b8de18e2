"""torch.nn.functional's six convolutions, and the context that redirects PyTorch's own to them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .. import _geometry
from .._errors import InputError
from .._geometry import Padding, PerAxis
from ._scope import on_convjit


def _name_the_fault(function: Callable[..., Tensor], rank: int, transposed: bool, *arguments: Any) -> None:
    """Raises an InputError if it finds what made PyTorch refuse these arguments."""
    if transposed:
        x, weight, bias, stride, padding, output_padding, groups, dilation = arguments
    else:
        (x, weight, bias, stride, padding, dilation, groups), output_padding = arguments, 0
    if x.dim() - rank not in (1, 2) or weight.dim() != rank + 2:
        raise InputError(
            f"the input has shape {tuple(x.shape)} and weight {tuple(weight.shape)}, but {function.__name__} "
            f"needs {rank + 2} dimensions in each, or {rank + 1} in an unbatched input"
        )
    geometry = _geometry.make_geometry(
        weight.shape, stride, padding, dilation, transposed, output_padding, groups
    )
    _require_no_cropping(geometry.padding)
    sizes = _geometry.output_sizes((1, *x.shape[-rank - 1 :]), weight.shape, geometry)
    if bias is not None:
        _geometry.check_bias(tuple(bias.shape), sizes)
    casts = torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu")
    for name, other in (("weight", weight), ("bias", bias)):
        if other is not None and (other.device != x.device or (other.dtype != x.dtype and not casts)):
            raise InputError(
                f"the input is {x.dtype} on {x.device}, but {name} is {other.dtype} on {other.device}"
            )


def _require_no_cropping(padding: Sequence[int]) -> None:
    if min(padding) < 0:
        raise InputError(f"padding is {tuple(padding)}, but must not be negative")


def _call_with_pairs(function: Callable[..., Tensor], rank: int, transposed: bool, *arguments: Any) -> Tensor:
    """PyTorch pads both ends alike, so an excess is added first, or if transposed cut off last."""
    x, weight, bias, stride, padding, *others = arguments
    sides = _geometry.padding_sides(padding, rank)
    _require_no_cropping(sides)
    shared = [min(sides[i], sides[rank + i]) for i in range(rank)]
    more = [sides[end + i] - shared[i] for i in reversed(range(rank)) for end in (0, rank)]
    if any(more) and not transposed:
        x = F.pad(x, more)
    y = _call(function, rank, transposed, x, weight, bias, stride, shared, *others)
    return F.pad(y, [-side for side in more]) if any(more) and transposed else y


def _call(function: Callable[..., Tensor], rank: int, transposed: bool, *arguments: Any) -> Tensor:
    """`function` is PyTorch's, and `arguments` are its own, in its order."""
    if any(isinstance(number, (Tensor, np.ndarray)) for number in arguments[3:]):
        arguments = (*arguments[:3], *map(_geometry.listed, arguments[3:]))
    padding = arguments[4]
    if isinstance(padding, (tuple, list)) and any(isinstance(side, (tuple, list)) for side in padding):
        return _call_with_pairs(function, rank, transposed, *arguments)
    try:
        result: Tensor = on_convjit(function, *arguments)
    except (RuntimeError, ValueError) as error:
        if type(error) in (RuntimeError, ValueError):  # and not, say, a lack of memory
            _name_the_fault(function, rank, transposed, *arguments)
        raise
    return result


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv1d."""
    return _call(F.conv1d, 1, False, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv2d."""
    return _call(F.conv2d, 2, False, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv3d."""
    return _call(F.conv3d, 3, False, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose1d."""
    return _call(
        F.conv_transpose1d, 1, True, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose2d."""
    return _call(
        F.conv_transpose2d, 2, True, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose3d."""
    return _call(
        F.conv_transpose3d, 3, True, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


_INTERCEPTED = frozenset(
    (F.conv1d, F.conv2d, F.conv3d, F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)
)


class _Interception(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _INTERCEPTED:
            return on_convjit(func, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


def intercept() -> AbstractContextManager[Any]:
    """A context in which this thread's calls of `F.conv1d` to `F.conv_transpose3d` run on convjit, whoever
    makes them. It adds a few microseconds to every PyTorch call inside it."""
    return _Interception()
