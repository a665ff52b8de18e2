"""Convolution kernels generated at run time, for NVIDIA GPUs and CPUs.

`conv` and `conv_transpose` take the arrays of any library that speaks DLPack. For PyTorch models, see
`convjit.torch`.
"""

from . import _native
from ._conv import conv, conv_transpose
from ._errors import Error, InputError

__all__ = ["Error", "InputError", "conv", "conv_transpose"]
__version__: str = _native.version
