"""The operators under vmap. A stack of convolutions is one convolution with that many times the groups."""

from typing import Any

import torch
from torch import Tensor


def _fold(tensor: Tensor, stack_dim: int | None, count: int, into: int) -> Tensor:
    """Merges the stack into dimension `into`, as its outer part."""
    if stack_dim is None:
        tensor, stack_dim = tensor.expand(count, *tensor.shape), 0
    return tensor.movedim(stack_dim, into).flatten(into, into + 1)


def _unfold(tensor: Tensor | None, count: int, dim: int) -> tuple[Tensor | None, int | None]:
    return (
        (None, None) if tensor is None else (tensor.unflatten(dim, (count, tensor.shape[dim] // count)), dim)
    )


def forward(info: Any, dims: Any, x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
    operator, count = torch.ops.convjit.convolution, info.batch_size
    if dims[1] is None and dims[2] is None:
        return _unfold(operator(_fold(x, dims[0], count, 0), weight, bias, *geometry), count, 0)
    x, weight = _fold(x, dims[0], count, 1), _fold(weight, dims[1], count, 0)
    bias = None if bias is None else _fold(bias, dims[2], count, 0)
    return _unfold(operator(x, weight, bias, *geometry[:-1], geometry[-1] * count), count, 1)


def backward(info: Any, dims: Any, gradient: Tensor, x: Tensor, weight: Tensor, _: Any, *others: Any) -> Any:
    *geometry, groups, wanted = others
    count = info.batch_size
    folded = _fold(gradient, dims[0], count, 1), _fold(x, dims[1], count, 1), _fold(weight, dims[2], count, 0)
    results = torch.ops.convjit.convolution_backward(*folded, None, *geometry, groups * count, wanted)
    pairs = [_unfold(result, count, dim) for result, dim in zip(results, (1, 0, 0), strict=True)]
    return tuple(zip(*pairs, strict=True))
