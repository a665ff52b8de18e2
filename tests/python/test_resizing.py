"""Sizes that change from call to call, and kernels that are made ahead of time."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import convjit
import convjit.torch as cj
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from convjit import formula as f
from convjit.torch import _background, _plans
from fused_graphs import Rewritten
from torch import nn
from torch.testing import assert_close

SIZES = [(2, 40, 50), (2, 41, 57), (3, 44, 45), (2, 3, 3), (2, 4, 4), (1, 3, 70), (2, 47, 52)]


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("learns", ["all", "bias", "input"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(4, 6, 3, 2),
        lambda: nn.ConvTranspose2d(4, 1, 3, 2, 1, 1),
        lambda: nn.Conv2d(4, 4, 1, groups=2),
    ],
)
def test_new_sizes_give_pytorchs_values_and_strides(device, served, make, learns, last):
    memory_format = torch.channels_last if last else torch.contiguous_format
    layer = make().to(device, memory_format=memory_format)
    layer.weight.requires_grad_(learns == "all")
    layer.bias.requires_grad_(learns != "input")

    def step(x):
        y = layer(x)
        gradient = torch.arange(y.numel(), device=device).view(y.shape) % 3.0
        return y, *torch.autograd.grad(
            y, [one for one in (x, *layer.parameters()) if one.requires_grad], gradient
        )

    for batch, *sides in SIZES:
        x = torch.randn(batch, 4, *sides, device=device).contiguous(memory_format=memory_format)
        x.requires_grad_(learns != "bias")
        expected = step(x)
        with cj.enable(), served() as calls:
            results = step(x)
        assert calls == [1, 1]
        assert_close(results, expected, rtol=1e-3, atol=1e-3)
        assert results[0].stride() == expected[0].stride()


def test_a_known_layer_is_resized_without_the_planner_and_still_raises_pytorchs_errors(monkeypatch, served):
    weight = torch.randn(5, 3, 7)
    with cj.enable():
        F.conv1d(torch.randn(2, 3, 300), weight)
        monkeypatch.setattr(_plans, "convolution_of", None)
        with served() as calls:
            assert F.conv1d(torch.randn(2, 3, 5000), weight).shape == (2, 5, 4994)
        assert calls == [1, 0]
        with pytest.raises(RuntimeError, match="Kernel size can't be greater"):
            F.conv1d(torch.randn(2, 3, 6), weight)


def test_arrays_of_new_sizes_take_operands_of_new_sizes():
    w = torch.randn(8, 4, 3)
    for batch, length in [(2, 300), (2, 311), (1, 1), (3, 312), (3, 700)]:
        x, residual, scale = (
            torch.randn(batch, 4, length),
            torch.randn(batch, 8, length),
            torch.randn(batch, 8, 1),
        )
        y, mean = convjit.conv(
            x, w, padding=1, after=lambda y, r=residual, s=scale: (y * s + r, f.mean(y, 2))
        )
        expected = F.conv1d(x, w, padding=1)
        assert_close((y, mean), (expected * scale + residual, expected.mean(2)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("convolve", [convjit.conv, F.conv2d], ids=["arrays", "enabled"])
def test_threads_that_meet_a_new_layer_at_once_each_get_their_own_sizes(device, convolve):
    weight = torch.randn(7, 5, 2, 3, device=device)
    images = [torch.randn(batch, 5, *sides, device=device) for batch, *sides in SIZES]
    start = threading.Barrier(len(images))

    def work(x):
        start.wait()
        return convolve(x, weight)

    with cj.enable(), ThreadPoolExecutor(len(images)) as pool:
        results = list(pool.map(work, images))
    assert_close(results, [F.conv2d(x, weight) for x in images], rtol=1e-4, atol=1e-4)


def test_a_dynamic_graph_runs_one_layer_at_several_sizes(device):
    """As a head does on the levels of a pyramid. The graph's kernels are compiled side by side."""
    head = nn.Sequential(nn.Conv2d(5, 9, 3), nn.ReLU()).to(device)
    levels = [torch.randn(2, 5, side, side + 1, device=device) for side in (11, 23, 47)]
    compiled = Rewritten(lambda levels: [head(x) for x in levels], dynamic=True)
    with torch.no_grad():
        assert_close(compiled(levels), [head(x) for x in levels], rtol=1e-4, atol=1e-4)
    assert [one.exact_sizes for one in compiled.fusions] == [False] * 3


def test_nothing_compiles_between_the_sizes_of_a_warmup(python, device):
    log = python(f"""
import sys, torch, convjit.torch as cj
model = torch.nn.Sequential(torch.nn.Conv1d(3, 8, 3, 2), torch.nn.ConvTranspose1d(8, 2, 4, 2)).to("{device}")
cj.enable()
cj.warmup(model, [torch.randn(1, 3, length, device="{device}") for length in (120, 2500)], between=True)
print("warm", file=sys.stderr, flush=True)
for length in range(121, 2500, 53):
    model(torch.randn(1, 3, length, device="{device}")).sum().backward()
""").stderr
    before, after = log.split("warm\n")
    assert "convjit: compiled" in before and "convjit: plan" in after and "convjit: compiled" not in after


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is no other core")
def test_gradients_compile_while_the_forward_pass_goes_on(monkeypatch):
    directions, create = [], _plans.convolution_of
    monkeypatch.setattr(_plans, "convolution_of", lambda key: directions.append(key.direction) or create(key))
    with cj.enable():
        with torch.no_grad():
            nn.Conv1d(3, 11, 2)(torch.randn(1, 3, 9))
        nn.Conv1d(3, 13, 2)(torch.randn(1, 3, 9))
    _background.finish()
    assert sorted(one.name for one in directions) == ["backward_weights", "forward", "forward"]


def test_exported_kernels_run_a_logged_model_without_llvm(python, tmp_path):
    script = """
import sys, convjit, torch, convjit.torch as cj
if sys.argv[2:]:
    convjit.load_kernels(open(sys.argv[2], "rb").read())
model = torch.nn.Sequential(torch.nn.Conv1d(1, 8, 3), torch.nn.Conv1d(8, 8, 1, bias=False))
x = torch.randn(1, 1, int(sys.argv[1]))
with torch.no_grad():
    expected = model(x)
    cj.enable()
    torch.testing.assert_close(model(x), expected)
assert convjit._native.served() == (2, 0)
"""
    (tmp_path / "log").write_text(python(script, 200).stderr)
    export = ["export", "--device=cpu", "--out=kernels", "--range=iw100..1000", "--batch=log"]
    subprocess.run([sys.executable, "-m", "convjit", *export], cwd=tmp_path, check=True)
    environment = {**os.environ, "CONVJIT_LLVM": "/absent", "CONVJIT_CACHE_DIR": ""}
    subprocess.run([sys.executable, "script.py", "777", "kernels"], cwd=tmp_path, env=environment, check=True)


def test_a_bad_file_of_kernels_changes_nothing(tmp_path):
    for file, cause in ((tmp_path / "absent", "absent"), (b"PK", "no file of exported kernels")):
        with pytest.raises(convjit.InputError, match=cause):
            convjit.load_kernels(file)
    assert convjit.conv(np.float32([[1, 2, 3]]), np.float32([[[1, 10]]])).tolist() == [[21, 32]]
