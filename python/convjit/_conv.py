"""`conv` and `conv_transpose` over DLPack arrays."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from ._attributes import PostOp, Quantization
from ._call import Options, run
from ._geometry import Padding, PerAxis

Formula: TypeAlias = Callable[[Any], Any]
Math: TypeAlias = Literal["strict", "tf32", "bf16", "f16"]
Algorithm: TypeAlias = Literal["direct", "winograd", "auto"]
PaddingMode: TypeAlias = Literal["zeros", "reflect", "replicate", "circular"]


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    padding_mode: PaddingMode = "zeros",
    upsample: PerAxis = 1,
    before: Formula | None = None,
    post_ops: Sequence[PostOp] = (),
    after: Formula | None = None,
    quantization: Quantization | None = None,
    dtype: Any = None,
    math: Math = "strict",
    algorithm: Algorithm = "direct",
    out: Any = None,
    stream: Any = None,
    device: str | None = None,
) -> Any:
    """Convolves `x` [n, ic, spatial...] with `w` [oc, ic/groups, taps...] over 1 to 3 axes, as PyTorch does.

    The arrays are used where they lie, with any strides; the batch axis may be left out. The result is an
    array of x's kind, and channels-last if x is. `x` and `out` may be made by `convjit.concat`.

    Args:
        padding: A number, one for each axis, a (before, after) pair for each axis, "same" or "valid".
        padding_mode: "zeros", "reflect", "replicate" or "circular".
        upsample: Repeats the pixels of each axis so often, after `before` and before the padding.
        before: A function of x's elements, written with `convjit.formula`. The padding is zero after it.
        post_ops: Fused steps that follow the bias, such as `[("add", residual), "relu", ("clip", 0, 6)]`.
        after: A function of the result's elements, after any post-ops. It may return a tuple, and reduce.
        quantization: Arrays under the keys x_scale, w_scale, out_scale, x_zero_point, w_zero_point and
            out_zero_point.
        dtype: The result's, if not x's.
        math: What float32 inputs may be rounded to before they are multiplied.
        algorithm: "winograd" and "auto" allow a faster algorithm for 3x3 filters, which rounds more.
        out: Receives the result, or a tuple of them, and is returned. It must not overlap an input.
        stream: The CUDA stream to run on, if not the array library's current one.
        device: "opencl" or "opencl:N" runs the layer there, on copies of arrays that are on the CPU.
    """
    shape_arguments = (stride, padding, dilation, False, 0, groups)
    options = Options(
        padding_mode,
        upsample,
        before,
        post_ops,
        after,
        quantization,
        dtype,
        math,
        algorithm,
        out,
        stream,
        device,
    )
    return run(x, w, bias, shape_arguments, options)


def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    padding_mode: PaddingMode = "zeros",
    upsample: PerAxis = 1,
    before: Formula | None = None,
    post_ops: Sequence[PostOp] = (),
    after: Formula | None = None,
    quantization: Quantization | None = None,
    dtype: Any = None,
    math: Math = "strict",
    algorithm: Algorithm = "direct",
    out: Any = None,
    stream: Any = None,
    device: str | None = None,
) -> Any:
    """The transposed convolution of `x` with `w` [ic, oc/groups, taps...], with PyTorch's order of arguments.

    `output_padding` lengthens the end of each axis. All else is as in `conv`.
    """
    shape_arguments = (stride, padding, dilation, True, output_padding, groups)
    options = Options(
        padding_mode,
        upsample,
        before,
        post_ops,
        after,
        quantization,
        dtype,
        math,
        algorithm,
        out,
        stream,
        device,
    )
    return run(x, w, bias, shape_arguments, options)
