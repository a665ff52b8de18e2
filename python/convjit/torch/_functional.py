"""torch.nn.functional's six convolutions, and the context that redirects PyTorch's own to them."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function_variadic

from .._errors import InputError
from .._geometry import Geometry, Padding, PerAxis, make_geometry
from ._operators import convolve

_remembered_geometry = functools.lru_cache(maxsize=4096, typed=True)(make_geometry)


def _geometry_of(*arguments: Any) -> Geometry:
    if not torch.compiler.is_compiling():
        try:
            return _remembered_geometry(*arguments)
        except TypeError:  # lists and symbolic sizes have no hash
            pass
    return make_geometry(*arguments)


def _convolve_complex(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    if weight.dtype != x.dtype or (bias is not None and bias.dtype != x.dtype):
        raise InputError(f"the input is {x.dtype}, but weight or bias is not")
    real, imaginary = (None, None) if bias is None else (bias.real, bias.imag)
    return torch.complex(
        convolve(x.real, weight.real, real, geometry) - convolve(x.imag, weight.imag, None, geometry),
        convolve(x.real, weight.imag, imaginary, geometry) + convolve(x.imag, weight.real, None, geometry),
    )


def _call(function: Callable[..., Tensor], rank: int, transposed: bool, *arguments: Any) -> Tensor:
    """`arguments` are `function`'s own, in its order."""
    if transposed:
        x, weight, bias, stride, padding, output_padding, groups, dilation = arguments
    else:
        (x, weight, bias, stride, padding, dilation, groups), output_padding = arguments, 0
    if has_torch_function_variadic(x, weight, bias):
        result: Tensor = handle_torch_function(function, (x, weight, bias), *arguments)
        return result
    if not (
        isinstance(x, Tensor) and isinstance(weight, Tensor) and (bias is None or isinstance(bias, Tensor))
    ):
        given = ", ".join(type(argument).__name__ for argument in arguments[:3])
        raise TypeError(f"{function.__name__} needs tensors for input, weight and bias, but is given {given}")
    missing = rank + 2 - x.dim()
    if missing not in (0, 1) or weight.dim() != rank + 2:
        raise InputError(
            f"the input has shape {tuple(x.shape)} and weight {tuple(weight.shape)}, but {function.__name__} "
            f"needs {rank + 2} dimensions in each, or {rank + 1} in an unbatched input"
        )
    geometry = _geometry_of(weight.shape, stride, padding, dilation, transposed, output_padding, groups)
    run = _convolve_complex if x.dtype.is_complex else convolve
    return (
        run(x.unsqueeze(0), weight, bias, geometry).squeeze(0) if missing else run(x, weight, bias, geometry)
    )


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
    return _call(conv1d, 1, False, input, weight, bias, stride, padding, dilation, groups)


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
    return _call(conv2d, 2, False, input, weight, bias, stride, padding, dilation, groups)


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
    return _call(conv3d, 3, False, input, weight, bias, stride, padding, dilation, groups)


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
        conv_transpose1d, 1, True, input, weight, bias, stride, padding, output_padding, groups, dilation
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
        conv_transpose2d, 2, True, input, weight, bias, stride, padding, output_padding, groups, dilation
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
        conv_transpose3d, 3, True, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


CONVOLUTIONS = (conv1d, conv2d, conv3d)
TRANSPOSED_CONVOLUTIONS = (conv_transpose1d, conv_transpose2d, conv_transpose3d)
_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    getattr(torch, ours.__name__): ours for ours in (*CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS)
}


class Interception(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))


def intercept() -> AbstractContextManager[Any]:
    """A context in which this thread's calls of `F.conv1d` to `F.conv_transpose3d` run on convjit, whoever
    makes them. It adds a few microseconds to every PyTorch call inside it."""
    return Interception()
