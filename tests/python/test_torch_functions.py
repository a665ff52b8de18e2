"""convjit.torch's functions and operators, against PyTorch's own."""

import itertools

import convjit
import convjit.torch as cj
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@st.composite
def calls(draw):
    rank, transposed = draw(st.integers(1, 3)), draw(st.booleans())

    def axes(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * rank))

    groups, inputs, outputs = (
        draw(st.sampled_from(sizes)) for sizes in ([1, 1, 2, 5], [1, 3, 8], [1, 2, 17])
    )
    options = {"stride": axes(1, 3), "padding": axes(0, 2), "dilation": axes(1, 2), "groups": groups}
    if transposed:
        limits = map(max, options["stride"], options["dilation"])
        options["output_padding"] = tuple(draw(st.integers(0, limit - 1)) for limit in limits)
    elif draw(st.integers(0, 3)) == 0:
        options |= {"stride": 1, "padding": draw(st.sampled_from(["same", "valid"]))}
    batch = draw(st.sampled_from([(2,), (1,), (3,), (), (0,)]))
    weight = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    shapes = [
        (*batch, groups * inputs, *axes(1, 30 // rank**2 + 3)),
        (*weight, *axes(1, 3)),
        (groups * outputs,),
    ]
    return f"conv{'_transpose' * transposed}{rank}d", shapes[: draw(st.integers(2, 3))], options


def whole_numbers(shape, layout, dtype, device):
    """Their sums are exact in every type, so any wrong product shows."""
    values = torch.randint(-2, 3, shape).to(device, dtype)
    if layout == "last" and len(shape) > 1:
        return values.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "slice":
        return values.new_full([size + 1 for size in shape], torch.nan)[(slice(1, None),) * len(shape)].copy_(
            values
        )
    return values


@given(
    call=calls(),
    layouts=st.tuples(*[st.sampled_from(["first", "last", "slice"])] * 4),
    dtype=st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.float16]),
)
def test_values_and_gradients_agree_with_pytorch(device, served, call, layouts, dtype):
    name, shapes, options = call
    ours = [
        whole_numbers(*both, dtype, device).requires_grad_() for both in zip(shapes, layouts, strict=False)
    ]
    theirs = [tensor.detach().cpu().double().contiguous().requires_grad_() for tensor in ours]
    try:
        stock = getattr(F, name)(*ours, **options)
    except RuntimeError:
        with pytest.raises(convjit.InputError):
            getattr(cj, name)(*ours, **options)
        return
    assume(0 not in stock.shape[1:])
    expected = getattr(F, name)(*theirs, **options)
    gradient = whole_numbers(stock.shape, layouts[3], dtype, device)
    with served() as calls:
        result = getattr(cj, name)(*ours, **options)
        gradients = torch.autograd.grad(result, ours, gradient)
    assert calls == [min(1, result.numel())] * 2
    wanted = torch.autograd.grad(expected, theirs, gradient.cpu().double().contiguous())
    assert_close([result, *gradients], [t.to(device, dtype) for t in (expected, *wanted)], rtol=0, atol=0)
    assert steps(result) == steps(stock)
    # An input of one channel or one pixel is in both formats. cuDNN's gradients may then have other strides
    # than PyTorch predicts for them when it compiles, and convjit follows the prediction.
    channels, *pixels = shapes[0][1 - len(shapes[1]) :]
    if device == "cpu" or (channels > 1 and max(pixels) > 1):
        assert list(map(steps, gradients)) == list(map(steps, torch.autograd.grad(stock, ours, gradient)))


def steps(tensor):
    return [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def tensors(device, *shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize(
    "x_shape", [(2, 4, 5, 5), (2, 1, 5, 5), (2, 4, 1, 1), (1, 4, 3, 1, 3), (2, 4, 3, 3, 3)]
)
@pytest.mark.parametrize("x_last, weight_last", [(False, False), (True, False), (False, True)])
def test_the_strides_are_pytorchs_whichever_library_it_would_call(device, x_shape, x_last, weight_last):
    rank = len(x_shape) - 2
    last = torch.channels_last if rank == 2 else torch.channels_last_3d
    x, weight = torch.randn(x_shape, device=device), torch.randn(3, x_shape[1], *[3] * rank, device=device)
    x, weight = (
        x.to(memory_format=last) if x_last else x,
        weight.to(memory_format=last) if weight_last else weight,
    )
    for enabled in (True, False):
        with torch.backends.cudnn.flags(enabled=enabled), torch.backends.mkldnn.flags(enabled=enabled):
            ours, theirs = (getattr(side, f"conv{rank}d")(x, weight, padding=1) for side in (cj, F))
        assert ours.stride() == theirs.stride()


@pytest.mark.parametrize("name", ["stride", "padding", "dilation"])
def test_a_tensor_stands_for_its_present_value(name):
    x, weight, value = torch.randn(1, 1, 8), torch.randn(1, 1, 3), torch.tensor(1)
    for now in (1, 2):
        for argument in (value, [value]):
            assert_close(cj.conv1d(x, weight, **{name: argument}), F.conv1d(x, weight, **{name: now}))
        value += 1


def test_padding_may_differ_at_the_two_ends(served):
    x, weight = tensors("cpu", (2, 3, 6, 7), (3, 3, 3, 2))
    with served() as calls:
        assert_close(cj.conv2d(x, weight, padding=[(2, 0), (1, 2)]), F.conv2d(F.pad(x, (1, 2, 2, 0)), weight))
        assert_close(
            cj.conv_transpose2d(x, weight, padding=[(2, 0), (1, 2)]),
            F.conv_transpose2d(x, weight)[..., 2:, 1:-2],
        )
    assert calls == [2, 0]


CASES = {
    "conv1d": ([(2, 4, 6), (2, 2, 2), (2,)], {"padding": "same", "groups": 2}),
    "conv2d": ([(1, 2, 5, 4), (3, 2, 3, 2), (3,)], {"stride": (2, 1), "padding": 1}),
    "conv_transpose1d": ([(2, 4, 3), (4, 1, 3), (2,)], {"stride": 2, "output_padding": 1, "groups": 2}),
    "conv_transpose3d": ([(1, 2, 2, 1, 2), (2, 1, 2, 2, 1), (1,)], {"dilation": 2}),
}


@pytest.mark.parametrize("name", CASES)
def test_gradcheck_and_gradgradcheck(device, name):
    shapes, options = CASES[name]

    def function(*inputs):
        return getattr(cj, name)(*inputs, **options)

    assert torch.autograd.gradcheck(
        function, tensors(device, *shapes), check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(function, tensors(device, *shapes), check_fwd_over_rev=True)


@pytest.mark.parametrize("transposed, channels_last", [(False, True), (True, False)])
def test_opcheck(device, transposed, channels_last):
    x, weight, bias = tensors(device, (2, 4, 5, 5), (4, 2, 3, 3), (4,), dtype=torch.float32)
    if channels_last:
        x = x.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    geometry = ([2, 1], [1, 1], [1, 1], transposed, [int(transposed), 0], 2)
    torch.library.opcheck(torch.ops.convjit.convolution, (x, weight, bias, *geometry))
    # PyTorch 2.11 cannot trace its own second derivative with symbolic sizes.
    x, weight = x.detach(), weight.detach()
    gradient = torch.randn_like(torch.ops.aten.convolution(x, weight, bias, *geometry))
    for mask in ([True, True, True], [False, True, False]):
        torch.library.opcheck(
            torch.ops.convjit.convolution_backward, (gradient, x, weight, [4], *geometry, mask)
        )


@pytest.mark.parametrize("name", ["convolution", "convolution_backward"])
def test_the_operators_have_atens_signatures(name):
    ours, theirs = (
        str(getattr(space, name).default._schema) for space in (torch.ops.convjit, torch.ops.aten)
    )
    assert ours.removeprefix("convjit") == theirs.removeprefix("aten")


def test_only_the_gradients_asked_for_are_computed(device, served):
    x, weight, gradient = tensors(device, (2, 2, 4), (3, 2, 1), (2, 3, 4))
    arguments = (gradient, x, weight, [3], [1], [0], [1], False, [0], 1)
    everything = torch.ops.aten.convolution_backward(*arguments, [True] * 3)
    for mask in list(itertools.product([False, True], repeat=3))[1:]:
        with served() as calls:
            results = torch.ops.convjit.convolution_backward(*arguments, mask)
        assert calls == [0, 1]
        assert_close(results, [one if wanted else None for one, wanted in zip(everything, mask, strict=True)])


def test_autocast(device, served):
    inputs = tensors(device, (2, 8, 6, 6), (8, 8, 3, 3), (8,), dtype=torch.float32)
    arguments = (*inputs, [1], [0], [1], False, [0], 1)
    with torch.autocast(device, torch.bfloat16):
        assert cj.conv2d(*(tensor.double() for tensor in inputs)).dtype == torch.float64
        assert torch.ops.convjit.convolution(*arguments).dtype == torch.ops.aten.convolution(*arguments).dtype
    results = []
    for side in (cj, F):
        with served() as calls:
            with torch.autocast(device, torch.bfloat16):
                y = side.conv2d(*inputs)
            results.append((y, torch.autograd.grad(y.sum(), inputs)))
        assert calls == [side is cj] * 2
    assert_close(*results, rtol=0.02, atol=0.05)


def test_autocast_with_a_gradient_penalty(device):
    inputs = tensors(device, (2, 8, 6, 6), (8, 8, 3, 3), (8,), dtype=torch.float32)

    def gradients(conv):
        with torch.autocast(device, torch.bfloat16):
            y = conv(*inputs)
        first = torch.autograd.grad(y.float().square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(part.square().sum() for part in first), inputs)

    for ours, theirs in zip(gradients(cj.conv2d), gradients(F.conv2d), strict=True):
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


def test_function_transforms(device):
    x, weights, bias = tensors(device, (3, 1, 4, 5), (3, 2, 2, 3), (2,))

    def results(conv):
        def loss(weight, sample):
            return conv(sample, weight, bias, padding=1, groups=2).square().sum()

        return (
            torch.vmap(torch.func.grad(loss), in_dims=(None, 0))(weights[0], x),
            torch.vmap(loss, in_dims=(0, None))(weights, x[0]),
            torch.func.hessian(loss)(weights[0], x[0]),
            torch.func.jvp(loss, (weights[0], x[0]), (weights[1], x[1])),
        )

    assert_close(results(cj.conv1d), results(F.conv1d))


def test_complex_numbers():
    inputs = tensors("cpu", (1, 2, 5), (3, 2, 2), (3,), dtype=torch.complex128)
    assert_close(cj.conv1d(inputs[0].conj(), *inputs[1:]), F.conv1d(inputs[0].conj(), *inputs[1:]))


def test_meta_tensors_get_a_shape():
    assert cj.conv2d(
        torch.empty(2, 3, 9, 9, device="meta"), torch.empty(5, 3, 3, 3, device="meta"), stride=2
    ).shape == (2, 5, 4, 4)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"weight": torch.ones(2, 4, 3, 3).double()}, "weight is torch.float64"),
        ({"bias": torch.ones(2).double()}, "bias is torch.float64"),
        ({"padding": [(1, -1), (0, 0)]}, "must not be negative"),
        ({"bias": torch.ones(3)}, r"bias has shape \(3,\)"),
        ({"input": torch.ones(4, 5)}, "conv2d needs 4 dimensions"),
        ({"padding": -1}, "must not be negative"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(convjit.InputError, match=message):
        cj.conv2d(**{"input": torch.ones(1, 4, 5, 5), "weight": torch.ones(2, 4, 3, 3), **arguments})
