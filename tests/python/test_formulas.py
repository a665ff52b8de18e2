"""`before`, `after`, `concat`, padding modes and upsampling, against the same steps in PyTorch."""

import re
from pathlib import Path

import convjit
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from convjit import formula as f
from torch.testing import assert_close


@pytest.fixture
def random(device):
    return lambda *shape: torch.randn(shape, dtype=torch.float64, device=device)


FUNCTIONS = {
    "abs": torch.abs, "square": torch.square, "sqrt": torch.sqrt, "rsqrt": torch.rsqrt, "round": torch.round,
    "floor": torch.floor, "exp": torch.exp, "log": torch.log, "tanh": torch.tanh, "sigmoid": torch.sigmoid,
    "softplus": lambda x: F.softplus(x, threshold=1000), "erf": torch.erf, "sin": torch.sin, "cos": torch.cos,
    "relu": F.relu, "elu": F.elu, "silu": F.silu, "mish": F.mish, "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"), "leaky_relu": F.leaky_relu,
}  # fmt: skip


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float32, 1e-6)])
def test_every_function(random, dtype, tolerance):
    x = torch.cat([random(1, 1, 200) * scale for scale in (1e-3, 1, 10)], 2).to(dtype)
    names = list(FUNCTIONS)
    for some in (names[:7], names[7:14], names[14:]):
        results = f.apply(lambda x, some=some: tuple(getattr(f, name)(x) for name in some), x)
        for name, result in zip(some, results, strict=True):
            wanted = FUNCTIONS[name](x.double()).to(dtype)
            assert_close(result, wanted, rtol=tolerance, atol=tolerance / 4, equal_nan=True, msg=name)


def test_sines_of_large_angles(random):
    x = (random(1, 1, 1000) * 1e5).float()
    for found, wanted in zip(f.apply(lambda x: (f.sin(x), f.cos(x)), x), (torch.sin, torch.cos), strict=True):
        assert_close(found, wanted(x.double()).float(), rtol=0, atol=3e-7)


def test_operators_with_arrays_and_numbers_on_either_side(random):
    x, a = random(2, 3, 5), random(3, 1)

    def formula(x, where, maximum, clip):
        return (
            where(x > a, 2 / (1 + x**2), a * x - 3)
            + maximum(-x, a) * (x <= 0.5)
            - (a - x) / 4
            + clip(x, -1, 1)
        )

    assert_close(
        f.apply(lambda x: formula(x, f.where, f.maximum, f.clip), x),
        formula(x, torch.where, torch.maximum, torch.clip),
    )
    assert f.apply(
        lambda y: np.float32(2) * y + np.ones(2, np.float32) * y, np.ones((1, 1, 2), np.float32)
    ).tolist() == [[[3, 3]]]


def test_the_whole_interface_at_once(random):
    history, x, w, bias = random(2, 4, 2, 3, 5), random(2, 4, 3, 3, 5), random(6, 4, 3, 3, 3), random(6)
    scale, shift, residual = random(2, 4, 1, 1, 1), random(4, 1, 1, 1), random(2, 6, 3, 6, 10)
    y, total = convjit.conv(
        convjit.concat([history, x], axis=2), w, bias, padding=(0, 1, 1),
        padding_mode="reflect", upsample=(1, 2, 2),
        before=lambda x: f.silu(x * scale + shift),
        after=lambda y: (y + residual, f.sum(f.square(y + residual), axis=(2, 3, 4))),
    )  # fmt: skip
    seen = F.interpolate(F.silu(torch.cat([history, x], 2) * scale + shift), scale_factor=(1, 2, 2))
    wanted = F.conv3d(F.pad(seen, (1, 1, 1, 1, 0, 0), "reflect"), w, bias) + residual
    assert_close((y, total), (wanted, wanted.square().sum((2, 3, 4))))


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_padding_comes_after_the_formula_and_the_upsampling(random, mode):
    x, w = random(2, 3, 4, 5), random(4, 3, 3, 4)
    y = convjit.conv(
        x, w, padding=[(2, 1), (0, 3)], padding_mode=mode, upsample=(2, 1), before=lambda x: x + 1
    )
    seen = F.pad(
        F.interpolate(x + 1, scale_factor=(2, 1)), (0, 3, 2, 1), "constant" if mode == "zeros" else mode
    )
    assert_close(y, F.conv2d(seen, w))


def test_transposed_and_unbatched(random):
    x, w = random(4, 5), random(4, 3, 4)
    y, mean = convjit.conv_transpose(x, w, stride=2, before=f.relu, after=lambda y: (y, f.mean(y, -1)))
    assert_close(
        (y, mean),
        (F.conv_transpose1d(x.relu(), w, stride=2), F.conv_transpose1d(x.relu(), w, stride=2).mean(-1)),
    )


def test_norms_in_one_call(random):
    x, w, gamma = random(2, 4, 5, 5), random(12, 4, 3, 3), random(12, 1, 1)

    def group_norm(y):
        over = {"axis": (1, 2, 3), "keepdims": True, "groups": 3}
        return (y - f.mean(y, **over)) * f.rsqrt(f.var(y, **over) + 1e-5) * gamma

    assert_close(convjit.conv(x, w, after=group_norm), F.group_norm(F.conv2d(x, w), 3, gamma.flatten()))
    y = convjit.conv(x, w, after=lambda y: y * f.rsqrt(f.mean(y * y, 1, keepdims=True)))
    assert_close(y, F.rms_norm(F.conv2d(x, w).movedim(1, -1), (12,), eps=0).movedim(-1, 1))


def test_reductions_have_numpys_shapes(random):
    x, gate = random(2, 6, 5), random(6)
    found = f.apply(
        lambda x: (f.sum(x), f.mean(x, 2) * gate, f.var(x, (0, 2), True), f.sum(x, 1, groups=2)), x
    )
    assert_close(found, (x.sum(), x.mean(2) * gate, x.var((0, 2), False, True), x.view(2, 2, 3, 5).sum(2)))


def test_statistics_are_those_of_the_stored_values(random):
    x, w = random(2, 8, 9, 9).bfloat16(), random(8, 8, 3, 3).bfloat16()
    y, total, wide = convjit.conv(
        x, w, after=lambda y: (y * 3, f.sum(y * 3, (2, 3)), f.cast(y, torch.float32))
    )
    assert (y.dtype, total.dtype, wide.dtype) == (torch.bfloat16, torch.float32, torch.float32)
    assert_close(total, y.double().sum((2, 3)).float(), rtol=1e-5, atol=1e-3)
    assert_close(wide, F.conv2d(x.double(), w.double()).float(), rtol=1e-4, atol=1e-4)


def test_out_takes_a_tuple_and_a_concatenation(random):
    x, w = random(2, 3, 8), random(5, 3, 3)
    first, second, total = random(2, 2, 6), random(2, 6, 3).transpose(1, 2), random(2, 5)
    convjit.conv(x, w, after=lambda y: (y, f.sum(y, 2)), out=(convjit.concat([first, second], 1), total))
    assert_close((torch.cat([first, second], 1), total), (F.conv1d(x, w), F.conv1d(x, w).sum(2)))


def test_other_numbers_and_arrays_compile_nothing(python):
    log = python("""
import convjit, numpy as np, sys
x = np.ones((1, 2, 4), np.float32)
for factor in (2.0, 3.5, -1.0):
    print("call", file=sys.stderr, flush=True)
    shift = np.full((2, 1), factor, np.float32)
    y = convjit.conv(x, x[..., :1], before=lambda x: x * factor + shift, after=lambda y: y + 2)
    assert (y == 4 * factor + 2).all()
""").stderr
    assert ["compiled" in call for call in log.split("call\n")[1:]] == [True, False, False]


X, W = np.ones((2, 4, 6), np.float32), np.ones((4, 4, 3), np.float32)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"before": lambda x: x * np.ones(5, np.float32)}, convjit.InputError, r"\(5,\) does not broadcast"),
        ({"before": lambda x: x * np.ones(6)}, convjit.InputError, "t0 has type f64"),
        ({"before": lambda x: x - f.mean(x, 2, True)}, convjit.InputError, "no reduction"),
        ({"before": lambda x: x if x > 0 else 0}, TypeError, "choose with convjit.formula.where"),
        ({"before": "relu"}, TypeError, "must be a function"),
        ({"after": lambda y: 3}, convjit.InputError, "must return a symbolic value"),
        ({"after": lambda y: y + "a"}, TypeError, "supports DLPack"),
        ({"after": lambda y: y - f.mean(y, 2)}, convjit.InputError, "keepdims=True"),
        ({"after": lambda y: f.sum(y, 3)}, convjit.InputError, "its operand has 3"),
        ({"after": lambda y: f.sum(y, 1, groups=3)}, convjit.InputError, "divide its 4 channels"),
        ({"after": lambda y: sum(y * i for i in range(100))}, convjit.InputError, "limit of 256"),
        ({"after": lambda y: sum(y * i for i in range(5000))}, convjit.InputError, "limit of 256"),
        ({"after": lambda y: (y, y + 1), "out": X}, convjit.InputError, "a tuple of as many"),
        ({"after": lambda y: y + X[..., :4], "out": X[..., :4]}, convjit.InputError, "cannot run in place"),
        ({"padding": 6, "padding_mode": "reflect"}, convjit.InputError, "allows at most 5"),
        ({"padding_mode": "mirror"}, convjit.InputError, "one of zeros, reflect"),
        ({"upsample": 0}, convjit.InputError, "must be positive"),
    ],
)  # fmt: skip
def test_mistakes_are_named(options, error, message):
    with pytest.raises(error, match=message):
        convjit.conv(X, W, **options)


def test_a_concatenation_must_fit():
    with pytest.raises(convjit.InputError, match="differs from"):
        convjit.conv(convjit.concat([X, X[..., 1:]], 1), W)
    assert (convjit.conv(convjit.concat([X[..., :0], X], -1), W) == 12).all()


def test_the_manuals_examples():
    page = (Path(__file__).parents[2] / "docs/fusion.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```$", page, re.M | re.S)
    assert len(examples) >= 5
    exec("\n".join(examples), {})
