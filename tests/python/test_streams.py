"""What only a GPU has: streams, graphs and TF32."""

import convjit
import convjit.torch as cj
import pytest
import torch
import torch.nn.functional as F
from convjit import _call, _native
from convjit.torch import _plans
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def whole_numbers(*shape):
    return torch.randint(-2, 3, shape, device="cuda").half()


@pytest.mark.parametrize("how", ["torch", "arrays", "given"])
def test_work_follows_earlier_work_on_the_stream(how):
    x, weight, values = whole_numbers(2, 16, 9, 9), whole_numbers(16, 16, 3, 3), whole_numbers(2, 16, 9, 9)
    function = cj.conv2d if how == "torch" else convjit.conv
    options = {"stream": torch.cuda.Stream()} if how == "given" else {}
    function(x, weight, **options)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.copy_(values)
        y = function(x, weight, **options)
    torch.cuda.synchronize()
    assert_close(y, F.conv2d(values.double(), weight.double()).half(), rtol=0, atol=0)


def test_a_graph_replays_a_training_step_on_new_values():
    layer, x = cj.convert(nn.Conv2d(16, 32, 3).cuda().half()), whole_numbers(4, 16, 9, 9).requires_grad_()
    inputs = [x, *layer.parameters()]

    def step():
        y = layer(x)
        return y.detach(), torch.autograd.grad(y.sum(), inputs)

    cj.warmup(layer, x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    for tensor in inputs:
        tensor.data.copy_(whole_numbers(*tensor.shape))
    graph.replay()
    cj.revert(layer)
    assert_close(captured, step())


@pytest.mark.parametrize("function", [cj.conv2d, convjit.conv], ids=["torch", "arrays"])
def test_a_captured_plan_outlives_the_caches(function):
    x, weight = whole_numbers(2, 24, 9, 9), whole_numbers(40 if function is cj.conv2d else 56, 24, 3, 3)
    with torch.cuda.stream(torch.cuda.Stream()):
        before = _native.pinned_count()
        function(x, weight)
    assert _native.pinned_count() == before
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function(x, weight)
        y = function(x, weight)
    assert _native.pinned_count() == before + 1
    _call._plan.cache_clear()
    _plans.extend_table(_native.TuningTable())
    x.copy_(whole_numbers(*x.shape))
    graph.replay()
    assert_close(y, F.conv2d(x.double(), weight.double()).half(), rtol=0, atol=0)


def test_a_lack_of_memory_is_pytorchs_error():
    x, weight = whole_numbers(16, 1, 1024, 1024), whole_numbers(32768, 1, 1, 1)
    with cj.enable(), pytest.raises(torch.OutOfMemoryError):
        F.conv2d(x, weight)


def test_float32_is_exact_unless_pytorch_allows_tf32():
    x, weight = (
        torch.full((8, 64, 32, 32), 1 + 2**-15, device="cuda"),
        torch.ones(64, 64, 1, 1, device="cuda"),
    )
    x = x.contiguous(memory_format=torch.channels_last)
    assert (cj.conv2d(x, weight) == 64 + 2**-9).all()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        assert (cj.conv2d(x, weight) == 64).all()


def test_enabling_is_silent_and_does_not_start_cuda(python):
    done = python("""
import ctypes, convjit.torch
convjit.torch.enable()
assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 3  # not initialised
""")
    assert done.stderr == ""
