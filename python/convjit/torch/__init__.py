"""convjit's convolutions for PyTorch.

    model = convjit.torch.convert(model)

Importing this registers `torch.ops.convjit.convolution` and `convolution_backward`, which have the signatures
of their `aten` namesakes.
"""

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
    "intercept",
    "revert",
    "warmup",
]
