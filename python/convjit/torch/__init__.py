"""convjit's convolutions for PyTorch.

    convjit.torch.enable()

Importing this registers `torch.ops.convjit.convolution` and `convolution_backward`, which have the signatures
of their `aten` namesakes. It changes nothing else in PyTorch.
"""

from . import _operators as _operators
from ._compare import LayerReport, compare
from ._convert import convert, coverage, revert
from ._functional import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    intercept,
)
from ._kernels import disable, enable
from ._warmup import warmup

__all__ = [
    "LayerReport",
    "compare",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convert",
    "coverage",
    "disable",
    "enable",
    "intercept",
    "revert",
    "warmup",
]
