"""Moves a model's convolution layers to convjit and back.

A layer stays the same object, with the same parameters, buffers and hooks. Only its class changes, to a
subclass of the same name.
"""

import fnmatch
import functools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils import parametrize

from .._errors import InputError
from ._functional import CONVOLUTIONS, TRANSPOSED_CONVOLUTIONS, Interception

Model = TypeVar("Model", bound=nn.Module)

_PLAIN = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def _stock_class(cls: type) -> Any:
    return next((stock for stock in (*_PLAIN, *_TRANSPOSED) if issubclass(cls, stock)), None)


def _conv_forward(self: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    padding = self.padding
    if self.padding_mode != "zeros":
        input, padding = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode), 0
    convolution = CONVOLUTIONS[len(self.kernel_size) - 1]
    return convolution(input, weight, bias, self.stride, padding, self.dilation, self.groups)


def _transposed_forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
    if self.padding_mode != "zeros":
        raise InputError(f"padding_mode is {self.padding_mode!r}, but a transposed layer pads with zeros")
    rank = len(self.kernel_size)
    extra = self._output_padding(
        input, output_size, self.stride, self.padding, self.kernel_size, rank, self.dilation
    )
    convolution = TRANSPOSED_CONVOLUTIONS[rank - 1]
    return convolution(
        input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
    )


def _blank_layer(original: type) -> Any:
    return object.__new__(_converted_class(original))


def _reduce(self: Any, protocol: int) -> Any:
    # No module holds the converted class, so pickle could not find it by name.
    return _blank_layer, (self._convjit_original,), self.__getstate__()


@functools.cache
def _converted_class(original: Any) -> type:
    stock = _stock_class(original)
    members: dict[str, Any] = {
        "_convjit_original": original,
        "__reduce_ex__": _reduce,
        "__module__": __name__,
    }
    if original.forward is not stock.forward or original._conv_forward is not stock._conv_forward:
        # A subclass may reach PyTorch's convolution by any way, so all of its own code runs intercepted.
        def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
            with Interception():
                return original.forward(self, *args, **kwargs)

        members["forward"] = forward
    elif stock in _PLAIN:
        members["_conv_forward"] = _conv_forward
    else:
        members["forward"] = _transposed_forward
    if getattr(original, "cls_to_become", None):  # a lazy layer, which changes its class on its first call
        members["cls_to_become"] = _converted_class(original.cls_to_become)
    return type(original)(original.__name__, (original,), members)  # type: ignore[no-any-return]


def _own_class(layer: nn.Module) -> type:
    # A parametrisation, such as weight norm, puts a class of its own on top.
    return type(layer).__bases__[0] if parametrize.is_parametrized(layer) else type(layer)


def _set_own_class(layer: nn.Module, cls: type) -> None:
    if parametrize.is_parametrized(layer):
        # Copies of a layer share that class, so it is replaced rather than changed.
        cls = type(type(layer).__name__, (cls,), dict(vars(type(layer))))
    layer.__class__ = cls


def is_converted(layer: nn.Module) -> bool:
    return "_convjit_original" in vars(_own_class(layer))


def _obstacle(layer: nn.Module) -> str | None:
    if _stock_class(type(layer)) is None:
        return "it is not derived from nn.Conv1d to nn.ConvTranspose3d"
    if "forward" in vars(layer) and not is_converted(layer):
        return "its forward was replaced on the instance; convert before that"
    return None


def layers_of(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    return ((name, layer) for name, layer in model.named_modules() if isinstance(layer, _ConvNd))


def switch(layer: nn.Module, to_convjit: bool) -> None:
    if to_convjit != is_converted(layer) and _obstacle(layer) is None:
        own: Any = _own_class(layer)
        _set_own_class(layer, _converted_class(own) if to_convjit else own._convjit_original)


def _skipped(model: nn.Module, skip: Any) -> set[nn.Module]:
    modules = list(model.named_modules(remove_duplicate=False))
    skipped: set[nn.Module] = set()
    for rule in [skip] if isinstance(skip, (str, type, nn.Module)) else skip:
        if isinstance(rule, str):
            matches = [module for name, module in modules if fnmatch.fnmatchcase(name, rule)]
        else:
            matches = [
                module
                for _, module in modules
                if (isinstance(module, rule) if isinstance(rule, type) else module is rule)
            ]
        if not matches and not isinstance(rule, type):
            raise InputError(f"skip has {rule!r}, which matches no module of the model")
        skipped.update(inner for module in matches for inner in module.modules())
    return skipped


def convert(model: Model, skip: Iterable[str | type | nn.Module] = (), *, verbose: bool = False) -> Model:
    """Makes the model's convolution layers run on convjit, in place, and returns the model.

    Args:
        skip: Modules to leave to PyTorch, with all inside them: objects, classes, or names as
            `named_modules` gives them, which may hold `*` and `?`.
        verbose: Prints how many layers were converted, and those that were not.
    """
    layers = list(layers_of(model))
    skipped = _skipped(model, skip)
    for _, layer in layers:
        switch(layer, layer not in skipped)
    if verbose:
        left = [(name, layer) for name, layer in layers if not is_converted(layer)]
        print(f"convjit runs {len(layers) - len(left)} of {len(layers)} convolution layers")
        for name, layer in left:
            print(f"  {name} stays on PyTorch: {_obstacle(layer) or 'skipped'}")
    return model


def revert(model: Model) -> Model:
    """Undoes `convert`, in place, and returns the model."""
    for _, layer in layers_of(model):
        switch(layer, False)
    return model


def coverage(model: nn.Module) -> dict[str, bool]:
    """For each convolution layer, by name, whether it runs on convjit."""
    return {name: is_converted(layer) for name, layer in layers_of(model)}
