"""The two registered operators, with their rules for shapes, autocast, autograd and vmap.

Each trip through the dispatcher into Python costs more than a launch. So plain tensors that nothing is
tracing take a short cut: the same rules, applied by `convolve` itself.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler

from .. import _geometry
from .._errors import InputError
from .._geometry import Geometry
from . import _batching, _kernels, _plans
from ._kernels import Gradients

_library = torch.library.Library("convjit", "DEF")
_GEOMETRY = (
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, "
    "SymInt groups"
)
# The result's format follows the inputs' strides, so a compiler must keep those.
_TAGS = (
    torch.Tag.pt2_compliant_tag,
    getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order),
)
_library.define(f"convolution(Tensor input, Tensor weight, Tensor? bias, {_GEOMETRY}) -> Tensor", tags=_TAGS)
_library.define(
    "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, SymInt[]? bias_sizes, "
    f"{_GEOMETRY}, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
    tags=_TAGS,
)
_forward_operator: Callable[..., Tensor] = torch.ops.convjit.convolution.default
_backward_operator: Callable[..., Gradients] = torch.ops.convjit.convolution_backward.default

_is_traced_or_wrapped = torch._C._dispatch_isTensorSubclassLike
_jit_trace = getattr(torch._C, "_get_tracing_state", lambda: None)
_in_transform = torch._C._are_functorch_transforms_active


def _operator_geometry(weight: Tensor, stride: Any, padding: Any, *others: Any) -> Geometry:
    """Beyond aten's operator, `padding` may list all befores and then all afters."""
    rank = weight.dim() - 2
    if len(padding) == 2 * rank:
        padding = list(zip(padding[:rank], padding[rank:], strict=True))
    return _geometry.make_geometry(weight.shape, stride, padding, *others)


def _are_plain(first: Tensor, second: Tensor, third: Tensor | None) -> bool:
    # The kernels refuse tensors on different devices, so one device is checked here.
    return (first.is_cuda or first.is_cpu) and not (
        _is_traced_or_wrapped(first)
        or _is_traced_or_wrapped(second)
        or first.is_neg()
        or second.is_neg()
        or (third is not None and (_is_traced_or_wrapped(third) or third.is_neg()))
        or _jit_trace()
    )


def _takes_short_cut(first: Tensor, second: Tensor, third: Tensor | None) -> bool:
    return _are_plain(first, second, third) and not profiler._is_profiler_enabled


def _is_differentiated(first: Tensor, second: Tensor, third: Tensor | None) -> bool:
    wanted = first.requires_grad or second.requires_grad or (third is not None and third.requires_grad)
    return (wanted and torch.is_grad_enabled()) or forward_ad._current_level >= 0


def _is_plain_reverse_mode(first: Tensor, second: Tensor, third: Tensor | None) -> bool:
    return forward_ad._current_level < 0 and not _in_transform() and _are_plain(first, second, third)


def _is_float32_parameter(tensor: Tensor) -> bool:
    return tensor.dtype is torch.float32 and tensor.is_leaf


def _autocast(tensor: Any, dtype: torch.dtype) -> Any:
    if tensor is None or tensor.dtype in (dtype, torch.float64) or not tensor.is_floating_point():
        return tensor
    return tensor.type(dtype)


def _total(*terms: Tensor | None) -> Tensor | None:
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def _forward_tangent(ctx: Any, x: Tensor, weight: Tensor, tangents: Sequence[Tensor | None]) -> Tensor | None:
    """A convolution is linear in each argument. `ctx` knows the geometry and the result's sizes."""
    of_x, of_weight, of_bias = tangents
    total = _total(
        None if of_x is None else _forward(of_x, weight, None, ctx.geometry),
        None if of_weight is None else _forward(x, of_weight, None, ctx.geometry),
    )
    if of_bias is None:
        return total
    spread = of_bias.reshape(-1, *[1] * (x.dim() - 2))
    return spread.expand(ctx.sizes).contiguous() if total is None else total + spread


def _crossed_gradients(
    ctx: Any, gradient: Tensor, of_x: Tensor | None, of_weight: Tensor | None, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None]:
    """The input's gradient with `of_weight` for the weight, and the weight's with `of_x` for the input."""
    _, x, weight = ctx.saved_tensors
    first = second = None
    if wanted[0] and of_weight is not None:
        first = _backward(gradient, x, of_weight, ctx.geometry, (True, False, False))[0]
    if wanted[1] and of_x is not None:
        second = _backward(gradient, of_x, weight, ctx.geometry, (False, True, False))[1]
    return first, second


class Convolution(torch.autograd.Function):
    """Differentiates `kernel(x, weight, bias, geometry)`."""

    @staticmethod
    def remember(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        _, x, weight, _, ctx.geometry = inputs
        ctx.save_for_backward(x, weight)
        if forward_ad._current_level >= 0:
            ctx.sizes = output.shape
            ctx.save_for_forward(x, weight)

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        output = inputs[0](*inputs[1:])
        Convolution.remember(ctx, inputs, output)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        return None, *_backward(gradients[0], x, weight, ctx.geometry, ctx.needs_input_grad[1:4]), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        x, weight = ctx.saved_tensors
        return _forward_tangent(ctx, x, weight, tangents[1:4])


class ConvolutionGradients(torch.autograd.Function):
    """Differentiates `kernel(gradient, x, weight, geometry, wanted)`, with the same two operators."""

    @staticmethod
    def remember(ctx: Any, inputs: Sequence[Any], output: Gradients) -> None:
        _, gradient, x, weight, ctx.geometry, ctx.wanted = inputs
        ctx.sizes = gradient.shape
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(gradient, x, weight)
        ctx.save_for_forward(gradient, x, weight)

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        output = inputs[0](*inputs[1:])
        ConvolutionGradients.remember(ctx, inputs, output)
        return output

    @staticmethod
    def backward(ctx: Any, *outer: Tensor | None) -> Any:
        gradient, x, weight = ctx.saved_tensors
        first = _forward_tangent(ctx, x, weight, outer) if ctx.needs_input_grad[1] else None
        return (
            None,
            first,
            *_crossed_gradients(ctx, gradient, outer[0], outer[1], ctx.needs_input_grad[2:4]),
            None,
            None,
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        gradient, x, weight = ctx.saved_tensors
        # Forward mode wants a tangent for every result, and this term has them all.
        of_gradient = torch.zeros_like(gradient) if tangents[1] is None else tangents[1]
        direct = _backward(of_gradient, x, weight, ctx.geometry, ctx.wanted)
        crossed = _crossed_gradients(ctx, gradient, tangents[2], tangents[3], ctx.wanted)
        return _total(direct[0], crossed[0]), _total(direct[1], crossed[1]), direct[2]


class Rounding(torch.autograd.Function):
    """Says that `rounded`, which exists already, was made from `parameter`."""

    @staticmethod
    def forward(ctx: Any, parameter: Tensor, rounded: Tensor) -> Tensor:
        return rounded.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return gradients[0], None


class AutocastConvolution(torch.autograd.Function):
    """Rounds float32 parameters to x's type itself, and has their gradients written as float32.

    That spares a kernel and a node of the graph for each parameter, in every step.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
        rounded = weight.type(x.dtype)
        ctx.save_for_backward(x, rounded)
        # Its values are not read again, so an optimiser may change them before the backward pass.
        ctx.weight, ctx.geometry = weight, geometry
        return _kernels.forward(
            x, rounded, None if bias is None else bias.type(x.dtype), geometry, (weight, bias)
        )

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        gradient, (x, rounded), wanted = gradients[0], ctx.saved_tensors, ctx.needs_input_grad[:3]
        if torch.is_grad_enabled():
            rounded = Rounding.apply(ctx.weight, rounded)
        elif _is_plain_reverse_mode(gradient, x, rounded):
            return *_kernels.backward(gradient, x, rounded, ctx.geometry, wanted, True), None
        return *_backward(gradient, x, rounded, ctx.geometry, wanted), None


def _for_transforms(function: Any) -> Any:
    """torch.func needs `setup_context`, which would slow every other call down severalfold."""

    # The kernel and three tensors come first. The rest is boxed, or vmap would take its tuples apart.
    def unboxed(inputs: Sequence[Any]) -> list[Any]:
        return [*inputs[:4], *(box.value for box in inputs[4:])]

    members = {
        "forward": staticmethod(lambda *inputs: inputs[0](*unboxed(inputs)[1:])),
        "setup_context": staticmethod(
            lambda ctx, inputs, output: function.remember(ctx, unboxed(inputs), output)
        ),
        "generate_vmap_rule": True,
    }
    subclass: Any = type(function.__name__, (function,), members)
    return lambda *inputs: subclass.apply(
        *inputs[:4], *(SimpleNamespace(value=value) for value in inputs[4:])
    )


def _outside_transforms(function: Any) -> Any:
    """Function.apply, without the Python wrapper that serves only torch.func."""
    return vars(torch._C._FunctionBase)["apply"].__get__(None, function)


_apply_forward: Callable[..., Tensor] = _outside_transforms(Convolution)
_apply_autocast: Callable[..., Tensor] = _outside_transforms(AutocastConvolution)
_apply_backward: Callable[..., Gradients] = _outside_transforms(ConvolutionGradients)
_transform_forward: Callable[..., Tensor] = _for_transforms(Convolution)
_transform_backward: Callable[..., Gradients] = _for_transforms(ConvolutionGradients)


def _differentiable(apply: Callable[..., Any], kernel: Callable[..., Any], *arguments: Any) -> Any:
    if not _is_differentiated(*arguments[:3]):
        return kernel(*arguments)
    if _in_transform():
        raise InputError("torch.func can differentiate convjit.torch's functions, but not the bare operators")
    return apply(kernel, *arguments)


def _dispatch_forward(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    with torch._C._AutoDispatchBelowAutograd():
        return _forward_operator(x, weight, bias, *geometry)


def _dispatch_backward(
    gradient: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, wanted: Any
) -> Gradients:
    with torch._C._AutoDispatchBelowAutograd():
        return _backward_operator(gradient, x, weight, None, *geometry, wanted)


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    if _in_transform():
        return _transform_forward(_dispatch_forward, x, weight, bias, geometry)
    if not _takes_short_cut(x, weight, bias):
        return _forward_operator(x, weight, bias, *geometry)
    if _is_differentiated(x, weight, bias):
        return _apply_forward(_kernels.forward, x, weight, bias, geometry)
    return _kernels.forward(x, weight, bias, geometry)


def _backward(
    gradient: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, wanted: Sequence[bool]
) -> Gradients:
    if _in_transform():
        return _transform_backward(_dispatch_backward, gradient, x, weight, geometry, wanted)
    if not _takes_short_cut(gradient, x, weight):
        return _backward_operator(gradient, x, weight, None, *geometry, wanted)
    if _is_differentiated(gradient, x, weight):
        return _apply_backward(_kernels.backward, gradient, x, weight, geometry, wanted)
    return _kernels.backward(gradient, x, weight, geometry, wanted)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    """What calling the forward operator gives, by the quickest way."""
    if torch.compiler.is_compiling():
        return _forward_operator(x, weight, bias, *geometry)
    kind = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(kind) and not x.is_meta:
        dtype = torch.get_autocast_dtype(kind)
        if x.dtype is not dtype:
            x = _autocast(x, dtype)
        if (
            weight.requires_grad
            and torch.is_grad_enabled()
            and x.dtype is dtype
            and _is_float32_parameter(weight)
            and (bias is None or _is_float32_parameter(bias))
            and _is_plain_reverse_mode(x, weight, bias)
        ):
            return _apply_autocast(x, weight, bias, geometry)
        weight, bias = _autocast(weight, dtype), _autocast(bias, dtype)
    return _forward(x, weight, bias, geometry)


def _empty(like: Tensor, sizes: Sequence[int], channels_last: bool) -> Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    memory_format = formats[len(sizes)] if channels_last else torch.contiguous_format
    return torch.empty(sizes, dtype=like.dtype, device=like.device, memory_format=memory_format)


def _forward_shape(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    _kernels.require_alike(x, weight, "weight")
    sizes = _plans.checked_output_sizes(x.shape, weight.shape, geometry)
    if bias is not None:
        _kernels.require_alike(x, bias, "bias")
        _geometry.check_bias(tuple(bias.shape), sizes)
    return _empty(x, sizes, _plans.keeps_channels_last(x.shape, x.stride(), weight.shape, weight.stride()))


def _backward_shapes(
    gradient: Tensor, x: Tensor, weight: Tensor, _: Geometry, wanted: Sequence[bool]
) -> Gradients:
    layout = weight.shape, weight.stride()
    return (
        _empty(x, x.shape, _plans.keeps_channels_last(x.shape, x.stride(), *layout)) if wanted[0] else None,
        _empty(x, weight.shape, _plans.keeps_channels_last(*layout, *layout)) if wanted[1] else None,
        x.new_empty(gradient.shape[1]) if wanted[2] else None,
    )


def _as_forward_operator(rule: Callable[..., Any], *leading: Any) -> Callable[..., Any]:
    def kernel(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
        return rule(*leading, x, weight, bias, _operator_geometry(weight, *geometry))

    return kernel


def _as_backward_operator(rule: Callable[..., Any], *leading: Any) -> Callable[..., Any]:
    def kernel(gradient: Tensor, x: Tensor, weight: Tensor, _: Any, *others: Any) -> Any:
        return rule(
            *leading, gradient, x, weight, _operator_geometry(weight, *others[:-1]), tuple(others[-1])
        )

    return kernel


def _autocast_rule(kind: str, key: Any) -> Callable[..., Tensor]:
    def kernel(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        dtype = torch.get_autocast_dtype(kind)
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
            return _forward_operator(*(_autocast(tensor, dtype) for tensor in (x, weight, bias)), *geometry)

    return kernel


def _register() -> None:
    operators: list[tuple[Any, ...]] = [
        (
            "convolution",
            _as_forward_operator,
            _kernels.forward,
            _forward_shape,
            _apply_forward,
            _dispatch_forward,
        ),
        (
            "convolution_backward",
            _as_backward_operator,
            _kernels.backward,
            _backward_shapes,
            _apply_backward,
            _dispatch_backward,
        ),
    ]
    for name, as_operator, kernel, shapes, apply, dispatch in operators:
        _library.impl(name, as_operator(kernel), "CPU")
        _library.impl(name, as_operator(kernel), "CUDA")
        _library.impl(name, as_operator(_differentiable, apply, dispatch), "Autograd")
        torch.library.register_fake(f"convjit::{name}", as_operator(shapes), lib=_library)
    for kind in ("CPU", "CUDA"):
        key = f"Autocast{kind}"
        _library.impl("convolution", _autocast_rule(kind.lower(), getattr(torch._C.DispatchKey, key)), key)
    torch.library.register_vmap("convjit::convolution", _batching.forward, lib=_library)
    torch.library.register_vmap("convjit::convolution_backward", _batching.backward, lib=_library)


_register()
