"""Puts convjit's kernels in the place of PyTorch's, beneath autograd, autocast, modes and tracers.

They are installed on first use and then stay, so that switching costs nothing. A call that nobody has sent
to convjit passes through them to PyTorch's own kernel.
"""

import functools
import threading
import warnings
from contextlib import AbstractContextManager

import torch

from .. import _native
from . import _plans, _private

_lock = threading.Lock()
_libraries: list[torch.library.Library] = []  # destroying one would take its kernels away


def install() -> None:
    if _libraries:
        return
    with _lock, warnings.catch_warnings():
        if _libraries:
            return
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        _plans.set_hooks()
        library = torch.library.Library("aten", "IMPL")
        keys = ["CPU", "CUDA"] if torch.version.cuda else ["CPU"]
        for key in keys:
            for name, backward in (("convolution", False), ("convolution_backward", True)):
                own = _private.own_kernel(getattr(torch.ops.aten, name).default)
                library.impl(name, functools.partial(_native.kernel, own, backward), key)
        # The quicker kernels go on top, where PyTorch can take them. It warns only once about a replaced
        # kernel, and only for a registration from Python can that warning be filtered.
        for key in keys:
            _native.register_stack_kernels(key)
        _libraries.append(library)


class _Restorer(AbstractContextManager[None]):
    def __init__(self, was_enabled: bool) -> None:
        self.was_enabled = was_enabled

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _native.set_enabled(self.was_enabled)


def enable() -> AbstractContextManager[None]:
    """Makes convjit run the convolutions of the whole process, eager or compiled, forward and backward.

    What convjit cannot run, or should be expected to run more slowly on this chip, stays with PyTorch.
    Used as `with enable():`, it restores the earlier state at the end of the block.
    """
    install()
    return _Restorer(_native.set_enabled(True))


def disable() -> None:
    """Undoes `enable`. Converted layers stay on convjit."""
    _native.set_enabled(False)
