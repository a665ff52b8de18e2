"""convjit.conv and conv_transpose, over DLPack."""

import ctypes
import subprocess
import sys
import threading
from pathlib import Path

import convjit
import numpy as np
import pytest
import torch
import torch.nn.functional as F

random = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def expected(x, w, bias=None, function=F.conv2d, **options):
    tensors = (None if a is None else torch.tensor(a.copy()).double() for a in (x, w, bias))
    return function(*tensors, **options)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_result_worked_out_by_hand():
    x, w = np.float32([[[1, 2, 3, 4]]]), np.float32([[[1, 10]]])
    assert convjit.conv(x, w).tolist() == [[[21, 32, 43]]]
    assert convjit.conv(x[0], w, padding="same").tolist() == [[21, 32, 43, 4]]
    assert convjit.conv(x, w, padding=[(1, -1)]).tolist() == [[[10, 21, 32]]]
    assert convjit.conv(x, w[..., ::-1]).tolist() == [[[12, 23, 34]]]
    assert convjit.conv_transpose(x, w, np.float32([100]), stride=3).tolist() == [
        [[101, 110, 100, 102, 120, 100, 103, 130, 100, 104, 140]]
    ]


def test_the_longest_stride_on_a_tiny_array():
    x, w = np.ones((1, 2, 1, 1), "f4"), np.ones((2, 2, 3, 3), "f4")
    np.testing.assert_array_equal(convjit.conv_transpose(x, w, stride=2**31 - 1), np.full((1, 2, 3, 3), 2))


def test_views_are_read_and_written_in_place():
    x = normal(2, 9, 11, 7).transpose(0, 3, 1, 2)[:, 1:, :, ::2]
    w = np.broadcast_to(normal(4, 3, 1, 3), (4, 3, 3, 3))  # read-only, with a stride of 0
    whole = np.full((2, 7, 9, 6), 5, np.float32)
    out = whole[:, 1:5]
    assert convjit.conv(x, w, padding=1, groups=2, out=out) is out
    assert_close(out, expected(x, w, padding=1, groups=2))
    assert (whole[:, :1] == 5).all() and (whole[:, 5:] == 5).all()


def test_one_buffer_may_hold_the_input_and_the_result():
    whole, w = normal(2, 6, 5, 5), normal(2, 4, 1, 1)
    convjit.conv(whole[:, :4], w, out=whole[:, 4:])
    assert_close(whole[:, 4:], expected(whole[:, :4], w))
    with pytest.raises(convjit.InputError, match="out overlaps x"):
        convjit.conv(whole[:, :4], w, out=whole[:, 3:5])


def test_the_result_is_of_the_inputs_kind_and_format(device):
    x = torch.randn(2, 8, 6, 6, device=device).bfloat16().contiguous(memory_format=torch.channels_last)
    w = torch.randn(8, 2, 3, 3, device=device).bfloat16()
    y = convjit.conv_transpose(x, w, None, 2, 1, 1, 2, dtype=torch.float32)
    assert (y.dtype, y.device) == (torch.float32, x.device)
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert_close(y.cpu(), F.conv_transpose2d(x.double(), w.double(), None, 2, 1, 1, 2).cpu())


def test_any_producer_of_dlpack_will_do():
    class Foreign:
        def __init__(self, array):
            self.__dlpack_device__ = array.__dlpack_device__
            self.__dlpack__ = lambda: array.__dlpack__()  # as before version 1.0

    x, w = normal(1, 3, 5, 5), normal(2, 3, 2, 2)
    assert_close(np.from_dlpack(convjit.conv(Foreign(x), Foreign(w))), expected(x, w))


class Producer:
    """Exports a NumPy array, after `edit` has changed the 64-bit words of its DLManagedTensorVersioned."""

    VERSION, DATA, STRIDES, BYTE_OFFSET = 0, 4, 8, 9

    def __init__(self, array, edit=lambda words: None, device=(1, 0), likes_to_copy=False):
        self.array, self.edit, self.likes_to_copy = array, edit, likes_to_copy
        self.__dlpack_device__ = lambda: device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        assert stream is None
        array = self.array.copy() if self.likes_to_copy and copy is None else self.array
        capsule = array.__dlpack__(max_version=max_version)
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        self.edit((ctypes.c_uint64 * 10).from_address(address))
        return capsule


def test_an_offset_null_strides_and_pinned_memory():
    def edit(words):
        words[Producer.DATA] -= 20
        words[Producer.BYTE_OFFSET] += 20
        words[Producer.STRIDES] = 0

    x, w = normal(1, 3, 5, 5), normal(2, 3, 2, 2)
    assert_close(np.from_dlpack(convjit.conv(Producer(x, edit, device=(3, 0)), w)), expected(x, w))


def test_the_result_is_not_lost_in_a_producers_copy():
    x, w, out = normal(1, 3, 5, 5), normal(2, 3, 2, 2), normal(1, 2, 4, 4)
    convjit.conv(x, w, out=Producer(out, likes_to_copy=True))
    assert_close(out, expected(x, w))


@pytest.mark.parametrize("name", ["jax.numpy", "cupy"])
def test_other_libraries(name):
    library = pytest.importorskip(name, reason=f"{name} is not installed")
    x, w = normal(2, 8, 9, 9), normal(4, 8, 3, 3)
    y = convjit.conv(library.asarray(x) * 2, library.asarray(w))
    assert isinstance(y, library.ndarray)
    assert_close((y / 2).tolist(), expected(x, w))


@pytest.mark.parametrize(
    "post_op, function",
    [
        ("relu", F.relu),
        ("leaky_relu", F.leaky_relu),
        (("leaky_relu", 0.2), lambda y: F.leaky_relu(y, 0.2)),
        (("clip", -1), lambda y: y.clamp(min=-1)),
        (("clip", 0, 2), lambda y: y.clamp(0, 2)),
        ("elu", F.elu),
        ("silu", F.silu),
        ("gelu", F.gelu),
        ("gelu_tanh", lambda y: F.gelu(y, approximate="tanh")),
        ("sigmoid", F.sigmoid),
        ("tanh", F.tanh),
        ("mish", F.mish),
        ("hardswish", F.hardswish),
    ],
)
def test_activations(post_op, function):
    x, w, bias = normal(1, 2, 4, 4), normal(3, 2, 2, 2), normal(3)
    assert_close(convjit.conv(x, w, bias, post_ops=[post_op]), function(expected(x, w, bias)))


def test_post_ops_with_arrays_apply_in_order():
    x, w = normal(2, 2, 4, 4), normal(3, 2, 2, 2)
    scale, residual, slope = normal(3, 1, 1), normal(2, 3, 3, 3), normal(3, 1, 1)
    y = expected(x, w).numpy() * scale + residual
    chain = [("mul", scale), ("add", residual), ("prelu", slope)]
    assert_close(convjit.conv(x, w, post_ops=chain), np.where(y > 0, y, y * slope))


def test_quantization():
    x = random.integers(0, 256, (1, 4, 5, 5), np.uint8)
    w = random.integers(-128, 128, (3, 4, 3, 3), np.int8)
    sums = expected(x - 7.0, w, padding=1).numpy()
    given = {"x_zero_point": np.array(7, np.uint8)}
    y = convjit.conv(x, w, padding=1, quantization=given)
    assert y.dtype == np.int32 and (y == sums).all()
    given["w_scale"] = np.float32([2**-8, 2**-9, 2**-10])
    scaled = sums * given["w_scale"][:, None, None]
    assert (convjit.conv(x, w, padding=1, quantization=given) == scaled).all()
    given |= {"out_scale": np.float32([2]), "out_zero_point": np.uint8([100])}
    y = convjit.conv(x, w, padding=1, quantization=given)
    assert y.dtype == np.uint8 and (y == np.rint(scaled / 2 + 100).clip(0, 255)).all()


X, W = normal(1, 4, 5, 5), normal(2, 4, 3, 3)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"x": X[:, :3]}, "has 3 channels, but weight .* expects 4"),
        ({"x": X[..., :2]}, "leave no output"),
        ({"x": X[0, 0]}, "needs 4 axes"),
        ({"x": X.astype(np.int64)}, "x has dtype int64, but must be one of float64"),
        ({"x": X.astype(">f4")}, "x cannot be shared"),
        ({"w": W.astype(np.float64)}, "weights has type f64"),
        (
            {"x": Producer(X, lambda words: words.__setitem__(Producer.VERSION, 2))},
            "x has a version of DLPack",
        ),
        ({"x": Producer(X, device=(10, 0))}, "x is on DLPack device type 10"),
        ({"w": Producer(W, device=(13, 1))}, "w is on cuda:1, but x is on cpu"),
        ({"w": Producer(W[..., ::-1])}, "none may be negative"),
        ({"x": np.frombuffer(bytes(401), np.float32, offset=1).reshape(X.shape)}, "aligned to 4 bytes$"),
        ({"post_ops": ("clip", 0, 6)}, r"post_ops\[1\] does not start with a name"),
        ({"bias": normal(3)}, r"bias has shape \(3,\)"),
        ({"stride": 0}, "must be positive"),
        ({"stride": (1, 1, 1)}, "one for each of the 2 axes"),
        ({"padding": 2**70}, "past every limit"),
        ({"padding": "full"}, "'same' and 'valid'"),
        ({"padding": "same", "stride": 2}, "needs stride 1"),
        ({"padding": [(1, 1), 1]}, "pairs"),
        ({"groups": 0}, "groups is 0"),
        ({"post_ops": ["rel"]}, r"post_ops\[0\] is 'rel', but must be one of relu"),
        ({"post_ops": ["add"]}, "needs one array"),
        ({"post_ops": [("relu", 1)]}, "at most 0 numbers"),
        ({"quantization": {"scale": X}}, "one of x_scale"),
        ({"quantization": {"w_scale": normal(3)}}, "one value, or 2"),
        ({"math": "fast"}, "math is 'fast'"),
        ({"algorithm": "fft"}, "algorithm is 'fft'"),
        ({"algorithm": "winograd", "stride": 2}, "stride 1"),
        ({"dtype": "bfloat16"}, "numpy lacks"),
        ({"out": normal(1, 2, 3, 4)}, "out has shape"),
        ({"out": np.broadcast_to(normal(1, 2, 3, 3), (1, 2, 3, 3))}, "out is read-only"),
        ({"stream": 1}, "on the CPU"),
        ({"w": torch.ones(2, 4, 3, 3, requires_grad=True)}, "convjit.torch"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(convjit.InputError, match=message):
        convjit.conv(**{"x": X, "w": W, **arguments})


@pytest.mark.parametrize("function", [convjit.conv, convjit.conv_transpose])
def test_winograd_differs_by_rounding_alone(function):
    x, w = normal(2, 16, 11, 13), normal(16, 16, 3, 3)
    direct, fast = function(x, w, padding=1), function(x, w, padding=1, algorithm="winograd")
    assert 0 < np.abs(fast - direct).max() < 1e-3


@pytest.mark.parametrize(
    "arguments",
    [
        {"x": [[[1.0]]]},
        {"stride": 1.5},
        {"padding": [1, 0.5]},
        {"stride": np.array([1.0, 2.0])},
        {"groups": torch.tensor(1.0)},
        {"post_ops": None},
        {"quantization": [1]},
    ],
)
def test_wrong_kinds_of_argument_are_named(arguments):
    with pytest.raises(TypeError, match=f"^{next(iter(arguments))} "):
        convjit.conv(**{"x": X, "w": W, **arguments})


@pytest.mark.parametrize("name", ["stride", "padding", "dilation", "groups", "output_padding"])
@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: [one]], ids=["bare", "listed"])
@pytest.mark.parametrize("library", [np.array, torch.tensor], ids=["numpy", "torch"])
def test_an_array_stands_for_its_present_value(name, wrap, library):
    x, w, value = normal(1, 2, 9), normal(2, 1, 3), library(1)
    for now in (1, 2):
        given = value if name == "groups" else wrap(value)
        y = convjit.conv_transpose(x, w, **{"stride": 3, name: given})
        assert_close(y, expected(x, w, function=F.conv_transpose1d, **{"stride": 3, name: now}))
        value += 1


def test_an_array_may_list_the_axes_or_their_pairs():
    x, w = normal(1, 2, 7, 7), normal(2, 2, 3, 3)
    y = convjit.conv(x, w, stride=np.array([1, 2]), padding=torch.tensor([[1, 1], [2, 2]]))
    assert_close(y, expected(x, w, stride=(1, 2), padding=(1, 2)))


@pytest.mark.parametrize("function", [convjit.conv, convjit.conv_transpose])
@pytest.mark.parametrize("library", [np.asarray, torch.as_tensor], ids=["numpy", "torch"])
@pytest.mark.parametrize("channels", [1, 3], ids=["whole", "view"])
def test_out_is_seen_by_autograd(function, library, channels):
    a, buffer = torch.ones(1, channels, 4, requires_grad=True), torch.ones(1, channels, 4)
    loss = (a * buffer).sum()
    function(library(normal(1, 1, 4)), library(normal(1, 1, 1)), out=buffer[:, :1])
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_out_follows_pytorchs_other_rules_for_writing():
    x, w = torch.ones(1, 1, 4), torch.ones(1, 1, 1)
    with torch.inference_mode():
        frozen = convjit.conv(x, w, out=torch.zeros(1, 1, 4))
    assert frozen.sum() == 4
    with pytest.raises(convjit.InputError, match="out is an inference tensor"):
        convjit.conv(x, w, out=frozen)
    with pytest.raises(convjit.InputError, match="out is a negated view"):
        convjit.conv(x, w, out=torch.zeros(1, 1, 4, dtype=torch.complex64).conj().imag)
    with (
        torch.autograd.forward_ad.dual_level(),
        pytest.raises(convjit.InputError, match="out requires a gradient"),
    ):
        convjit.conv(x, w, out=torch.autograd.forward_ad.make_dual(x.clone(), x.clone()))


def test_other_threads_run_during_a_call():
    x, w = normal(4, 64, 96, 96), normal(64, 64, 3, 3)
    out = convjit.conv(x, w)
    out[:] = np.nan
    worker = threading.Thread(target=convjit.conv, args=(x, w), kwargs={"out": out})
    seen_half_done = False
    worker.start()
    while worker.is_alive() and not seen_half_done:
        seen_half_done = len(set(np.isnan(out[:, 0, ::31, 0]).ravel())) == 2
    worker.join()
    assert seen_half_done


def test_importing_loads_no_framework_driver_or_compiler(python):
    loaded = python("import convjit; print(open('/proc/self/maps').read())").stdout
    assert "_native" in loaded
    assert not any(name in loaded.lower() for name in ("libtorch", "libcuda", "llvm"))


def test_the_command_comes_with_the_package():
    command = [sys.executable, "-m", "convjit", "check", "--device=cpu", "mb1_ic3oc5_ih6kh3"]
    assert "1 passed, 0 failed" in subprocess.check_output(command, text=True)


def test_the_example_sharpens_a_photograph(tmp_path):
    from PIL import Image
    from scipy import ndimage
    from skimage import data

    example = Path(__file__).parents[2] / "examples/python/sharpen.py"
    subprocess.run([sys.executable, example, tmp_path / "sharp.png"], check=True)
    pixels = data.astronaut().astype(float)
    blur = np.outer(*[np.array([1, 4, 6, 4, 1]) / 16] * 2)[..., None]
    sharp = 2 * pixels - ndimage.convolve(pixels, blur, mode="constant")
    assert (np.asarray(Image.open(tmp_path / "sharp.png")) == np.rint(sharp).clip(0, 255)).all()
