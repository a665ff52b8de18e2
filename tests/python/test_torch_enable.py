"""enable and disable: convjit's kernels for the whole process."""

import functools
import os
import threading

import convjit
import convjit.torch as cj
import pytest
import torch
import torch.nn.functional as F
from convjit import _native
from convjit.torch import _plans, _policy
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture
def runs_on_convjit(served):
    def check(weight_shape=(4, 4, 3, 3), groups=1, dtype=torch.float32, device="cpu"):
        weight = torch.ones(weight_shape, dtype=dtype, device=device, requires_grad=True)
        x = weight.new_ones(1, weight_shape[1] * groups, 4, 4)
        with served() as calls:
            F.conv2d(x, weight, groups=groups).sum().backward()
        assert calls in ([0, 0], [1, 1])
        return calls == [1, 1]

    return check


def test_the_switch_and_its_context(runs_on_convjit):
    assert not runs_on_convjit()
    cj.enable()
    try:
        with cj.enable():
            assert runs_on_convjit()
        assert runs_on_convjit()
    finally:
        cj.disable()
    with pytest.raises(KeyError), cj.enable():
        raise KeyError
    assert not runs_on_convjit()


def test_it_holds_for_other_threads_and_in_inference_mode(served):
    work = torch.inference_mode()(lambda: F.conv1d(torch.ones(1, 2, 5), torch.ones(2, 2, 2), padding="same"))
    with cj.enable(), served() as calls:
        (thread := threading.Thread(target=work)).start()
        thread.join()
    assert calls == [1, 0]


@functools.cache
def operator_infos():
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.name.removeprefix("nn.functional."): info for info in op_db}


FUNCTIONS = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]


def outcome(function, sample, dtype):
    """The result and its gradients, computed in `dtype`."""
    inputs = [
        one.detach().to(dtype).requires_grad_(dtype.is_floating_point or dtype.is_complex)
        for one in (sample.input, *sample.args)
        if one is not None
    ]
    y = function(*inputs, **sample.kwargs)
    if not y.requires_grad:
        return [y]
    outer = torch.arange(y.numel(), device=y.device).remainder(5).sub(2).view(y.shape).to(dtype)
    return [y, *torch.autograd.grad(y, inputs, outer)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_pytorchs_own_samples(device, served, name):
    """Every sample in float32 and int64, and every fifth in the other types. CONVJIT_EXAMPLES takes all."""
    info = operator_infos()[name]
    for turn, dtype in enumerate(sorted(info.supported_dtypes(device) - {torch.complex32}, key=str)):
        samples = list(info.sample_inputs(device, dtype))
        if dtype not in (torch.float32, torch.int64) and "CONVJIT_EXAMPLES" not in os.environ:
            samples = samples[turn % 5 :: 5]
        is_integer = not (dtype.is_floating_point or dtype.is_complex)
        wide = dtype if is_integer else torch.promote_types(dtype, torch.float64)
        for sample in samples:
            with cj.enable(), served() as calls:
                ours = outcome(info.op, sample, dtype)
            assert (calls == [0, 0]) if is_integer else (calls[0] > 0 or stays_for_speed(device, dtype))
            stocks, exacts = outcome(info.op, sample, dtype), outcome(info.op, sample, wide)
            for one, stock, exact in zip(ours, stocks, exacts, strict=True):
                assert (one.dtype, one.shape, one.stride()) == (stock.dtype, stock.shape, stock.stride())
                # A 16-bit result is rounded once. Wider ones round as they sum.
                roundings = 0 if is_integer else 1 if dtype.itemsize == 2 else 32
                bound = roundings and roundings * torch.finfo(dtype).eps * float(exact.detach().abs().max())
                assert_close(one.to(wide), exact, rtol=0, atol=bound)


def stays_for_speed(device, dtype):
    return _policy.disadvantage(torch.device(device), dtype, False, (1, 1), 1) is not None


def failure(function, *arguments, **options):
    with pytest.raises(Exception) as raised:
        function(*arguments, **options)
    return raised.type, str(raised.value)


@pytest.mark.parametrize("name", FUNCTIONS[:3])
def test_pytorchs_own_bad_samples_raise_its_errors(device, name):
    info = operator_infos()[name]
    for bad in info.error_inputs(device):
        sample = bad.sample_input
        stock = failure(info.op, sample.input, *sample.args, **sample.kwargs)
        with cj.enable():
            assert failure(info.op, sample.input, *sample.args, **sample.kwargs) == stock


def test_other_errors_are_pytorchs_too(device):
    x, weight = torch.ones(1, 2, 4, device=device), torch.ones(2, 2, 3, device=device)
    backward = functools.partial(torch.ops.aten.convolution_backward, output_mask=[True, True, False])
    for call in (
        lambda: F.conv1d(x.bool(), weight.bool()),
        lambda: F.conv1d(x, weight.double()),
        lambda: F.conv_transpose1d(x, weight, stride=2, output_padding=2),
        lambda: backward(x[0], x, weight, None, [1], [1], [1], False, [0], 1),
        lambda: backward(x, x, weight, None, [1], [1], [1], False, [1], 1),
    ):
        stock = failure(call)
        with cj.enable():
            assert failure(call) == stock


@pytest.fixture
def chip(monkeypatch):
    """Pretends that the processor has these flags."""

    def pretend(*flags):
        monkeypatch.setattr(_policy, "cpu_flags", lambda: frozenset(flags))
        _native.forget_plans()

    yield pretend
    _native.forget_plans()


def test_dense_bf16_layers_stay_with_amx(chip, runs_on_convjit, monkeypatch, capsys):
    chip("amx_bf16")
    monkeypatch.setenv("CONVJIT_VERBOSE", "1")
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 3, groups=4)).bfloat16()
    with cj.enable():
        assert not runs_on_convjit((5, 4, 3, 3), dtype=torch.bfloat16)
        assert not runs_on_convjit((128, 64, 1, 1), 2, torch.bfloat16)
        assert runs_on_convjit((6, 1, 3, 3), 6, torch.bfloat16) and runs_on_convjit()
        assert cj.coverage(model) == {"0": False, "1": True}
        assert all(cj.coverage(cj.convert(model)).values())
    log = capsys.readouterr().err
    assert "forward 1x4x4x4 * 5x4x3x3, torch.bfloat16 on cpu, stays with PyTorch: it is dense" in log
    assert "(AMX)" in log and "backward 1x6x4x4 * 6x1x3x3 g6, torch.bfloat16 on cpu, goes to convjit" in log


@pytest.mark.parametrize(
    "major, stays", [(8, False), (9, False), (10, True), (11, True), (12, False), (13, True)]
)
def test_dense_layers_stay_with_data_centre_blackwell(monkeypatch, major, stays):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
    reason = functools.partial(_policy.disadvantage, torch.device("cuda"))
    assert (
        bool(reason(torch.float16, False, (64, 64), 1))
        == bool(reason(torch.float32, True, (64, 64), 1))
        == stays
    )
    assert not reason(torch.float32, False, (64, 64), 1) and not reason(torch.float16, False, (64, 1), 64)


def test_a_failure_to_compile_falls_back_with_a_warning(monkeypatch, runs_on_convjit):
    def fail(key):
        raise convjit.Error("no compiler")

    monkeypatch.setattr(_plans, "convolution_of", fail)
    with (
        cj.enable(),
        pytest.warns(UserWarning, match="stays with PyTorch, since convjit failed: no compiler"),
    ):
        assert not runs_on_convjit((3, 7, 2, 2))
    _native.forget_plans()


def test_an_interrupt_while_compiling_stays_an_interrupt(monkeypatch, runs_on_convjit):
    def interrupt(key):
        raise KeyboardInterrupt

    with cj.enable():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(_plans, "convolution_of", interrupt)
            runs_on_convjit((3, 6, 2, 2))
        assert runs_on_convjit((3, 6, 2, 2))


def test_the_threads_follow_pytorchs_in_a_forked_child_too(python):
    """It counts the threads that gain processor time, so the number of cores does not matter."""
    python("""
import convjit  # before PyTorch, so that an older one brings a second OpenMP
import glob, multiprocessing, torch, convjit.torch

def times():
    return {path: int(open(path).read().split()[0]) for path in glob.glob("/proc/self/task/*/schedstat")}

def busy(function):
    function(x, w)
    before = times()
    for _ in range(8):
        function(x, w)
    gains = [time - before.get(path, 0) for path, time in times().items()]
    return sum(gain > max(gains) / 8 for gain in gains)

torch.set_num_threads(1)
x, w = torch.randn(6, 64, 64, 64), torch.randn(64, 64, 5, 5)

def check(*counts):
    for threads in counts:
        torch.set_num_threads(threads)
        seen = [busy(function) for function in (convjit.torch.conv2d, convjit.conv)]
        assert seen == [threads] * 2, (threads, seen)

check(1, 3, 2, 1)
child = multiprocessing.get_context("fork").Process(target=check, args=(3, 1))
child.start()
child.join()
assert child.exitcode == 0
""")
