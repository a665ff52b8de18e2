"""Chooses, layer by layer, who runs a model's convolutions.

The choice is one attribute of the layer, which its class, parameters, hooks and `forward` know nothing of. So
it lasts through whatever copies, wraps, shards or traces the layer.
"""

import enum
import fnmatch
import functools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import nn

from .. import _native
from .._errors import InputError
from . import _kernels, _log, _policy, _private, _scope

Model = TypeVar("Model", bound=nn.Module)

_ATTRIBUTE = "_convjit_owner"
_STOCK = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class _Owner(enum.IntEnum):
    """An int, because Dynamo skips a module's guards only while it knows that the values are immutable."""

    PYTORCH = 1
    CONVJIT = 2

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Unpickling a layer must prepare the process as converting it did.
        return _owner, (self is _Owner.CONVJIT,)


@_private.never_a_graph_of_its_own
def _call_layer(layer: Any, *arguments: Any, **keywords: Any) -> Any:
    owner = layer._convjit_owner
    if owner is None:
        return _private.call_module(layer, *arguments, **keywords)
    return _scope.call(
        owner is _Owner.CONVJIT, type(layer) in _STOCK, _private.call_module, (layer, *arguments), keywords
    )


@functools.cache
def _prepare_process() -> None:
    _kernels.install()
    setattr(_private.ConvolutionLayer, _ATTRIBUTE, None)
    _private.wrap_layer_calls(_call_layer)


def _owner(to_convjit: bool) -> _Owner:
    _prepare_process()
    return _Owner.CONVJIT if to_convjit else _Owner.PYTORCH


def layers_of(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    modules = model.named_modules()
    return ((name, layer) for name, layer in modules if isinstance(layer, _private.ConvolutionLayer))


def _obstacle(layer: nn.Module) -> str | None:
    return None if isinstance(layer, _STOCK) else "it is not derived from nn.Conv1d to nn.ConvTranspose3d"


def switch(layer: nn.Module, to_convjit: bool) -> None:
    if _obstacle(layer) is None:
        vars(layer)[_ATTRIBUTE] = _owner(to_convjit)


def _runs_on_convjit(layer: Any) -> bool:
    owner = vars(layer).get(_ATTRIBUTE)
    if owner is _Owner.PYTORCH or _obstacle(layer) or (owner is None and not _native.is_enabled()):
        return False
    # Not `layer.weight`, which a parametrisation would have to compute.
    like = next(layer.parameters(), None)
    if like is None or like.is_meta:
        return True
    dtype = like.dtype.to_real()
    if _policy.inability(like.device, dtype):
        return False
    kind = like.device.type
    if dtype is not torch.float64 and torch.is_autocast_enabled(kind):
        dtype = torch.get_autocast_dtype(kind)
    tf32 = dtype is torch.float32 and _private.allows_tf32()
    sizes = layer.out_channels, layer.in_channels // layer.groups
    return owner is _Owner.CONVJIT or not _policy.disadvantage(like.device, dtype, tf32, sizes, layer.groups)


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
        skip: Modules to leave to PyTorch, even in an enabled process, with all inside them: objects, classes,
            or names as `named_modules` gives them, which may hold `*` and `?`.
        verbose: Prints how many layers were converted, and those that were not.
    """
    layers = list(layers_of(model))
    skipped = _skipped(model, skip)
    for _, layer in layers:
        switch(layer, layer not in skipped)
    reasons = {
        name: _obstacle(layer) or ("skipped" if layer in skipped else "convjit cannot run its type or device")
        for name, layer in layers
        if not _runs_on_convjit(layer)
    }
    lines = [f"{name} stays on PyTorch: {reason}" for name, reason in reasons.items()]
    for line in lines:
        _log.note(f"the layer {line}")
    if verbose:
        print(
            f"convjit runs {len(layers) - len(lines)} of {len(layers)} convolution layers", *lines, sep="\n  "
        )
    return model


def revert(model: Model) -> Model:
    """Undoes `convert`, in place, and returns the model."""
    for _, layer in layers_of(model):
        vars(layer).pop(_ATTRIBUTE, None)
    return model


def coverage(model: nn.Module) -> dict[str, bool]:
    """For each convolution layer, by name, whether it runs on convjit: by `convert`, or by `enable`."""
    return {name: _runs_on_convjit(layer) for name, layer in layers_of(model)}
