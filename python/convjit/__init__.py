"""Convolution kernels generated at run time, for NVIDIA GPUs and CPUs.

`conv` and `conv_transpose` take the arrays of any library that speaks DLPack. For PyTorch models, see
`convjit.torch`.
"""

from pathlib import Path

from . import _native, formula
from ._conv import conv, conv_transpose
from ._devices import load_kernels
from ._errors import Error, InputError
from ._segments import concat

__all__ = ["Error", "InputError", "concat", "conv", "conv_transpose", "formula", "load_kernels", "prefix"]
__version__: str = _native.version


def prefix() -> str:
    """The folder with the C library in `lib`, its headers in `include`, and `lib/pkgconfig/convjit.pc`."""
    return str(Path(__file__).parent)
