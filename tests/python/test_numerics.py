"""What the manual promises of results under default settings, as a user sees it."""

import subprocess
import sys

import convjit
import convjit.torch
import numpy as np
import pytest
import torch
import torch.nn.functional as F


@pytest.fixture
def on_hopper(tmp_path):
    def run(x, w, *options):
        np.save(tmp_path / "x.npy", x)
        np.save(tmp_path / "w.npy", w)
        words = [
            "run",
            "--device=sim",
            "--target=sm_90a",
            "--src=x.npy",
            "--wei=w.npy",
            "--out=y.npy",
            *options,
        ]
        subprocess.run(
            [sys.executable, "-m", "convjit", *words], cwd=tmp_path, check=True, capture_output=True
        )
        return np.load(tmp_path / "y.npy")

    return run


def exact(function, x, w, **options):
    return function(torch.tensor(x).double(), torch.tensor(w).double(), **options).numpy()


def test_tf32_does_not_shrink_results(on_hopper):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, "f4") for shape in ((2, 64, 12, 12), (64, 64, 3, 3)))
    got, want = on_hopper(x, w, "--attr-fpmath=tf32"), exact(F.conv2d, x, w)
    assert abs(1 - (got * want).sum() / (want * want).sum()) < 2e-5
    assert np.linalg.norm(got - want) < 3.2e-4 * np.linalg.norm(want)


def test_inf_stays_in_its_stride_phase():
    x, w = np.ones((2, 16, 50), "f4"), np.ones((16, 16, 3), "f4")
    x[1, 8, 25] = np.inf
    want = exact(F.conv_transpose1d, x, w, stride=2)
    np.testing.assert_array_equal(convjit.conv_transpose(x, w, stride=2), want)


def test_nan_stays_in_its_group(on_hopper):
    x, w = np.ones((2, 64, 8, 8), "f2"), np.ones((64, 8, 3, 3), "f2")
    x[1, 32, 4, 4] = np.nan
    want = exact(F.conv2d, x, w, groups=8, padding=1)
    np.testing.assert_array_equal(on_hopper(x, w, "--groups=8", "--padding=1"), want)


def test_nan_does_not_travel_back_in_time(on_hopper):
    x, w = np.ones((1, 8, 2048), "f2"), np.ones((8, 1, 127), "f2")
    x[..., 1365:] = np.nan
    want = exact(F.conv1d, x, w, groups=8, padding=126)
    np.testing.assert_array_equal(on_hopper(x, w, "--groups=8", "--padding=126"), want)


def test_long_integer_sums_do_not_wrap():
    x = np.full((1, 3, 128, 128), 220, "u1")
    assert convjit.conv(x, x, dtype=np.float32).item() == np.float32(220 * 220 * x.size)
    assert convjit.conv(x, x).item() == 2**31 - 1


def test_long_float_sums_keep_their_bound(device):
    x = torch.rand(16, 3, 512, 512, device=device).contiguous(memory_format=torch.channels_last)
    w = torch.rand(8, 3, 1, 1, device=device, requires_grad=True)
    b = torch.zeros(8, device=device, requires_grad=True)
    y = convjit.torch.conv2d(x, w, b)
    y.backward(torch.full_like(y, 0.7))
    want = 0.7 * x.sum((0, 2, 3), dtype=torch.float64)
    torch.testing.assert_close(w.grad[0].flatten().double(), want, rtol=2e-5, atol=0)
    torch.testing.assert_close(b.grad, torch.full_like(b, 0.7 * y[:, 0].numel()), rtol=2e-5, atol=0)
