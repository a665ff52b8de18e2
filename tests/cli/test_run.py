"""`convjit run` against NumPy, and what it says about bad input."""

import itertools
import resource
import signal
import struct

import ml_dtypes
import numpy as np
import pytest

FILES = ("--src=x.npy", "--wei=w.npy", "--out=y.npy")
RANDOM = np.random.default_rng(0)


def integers(*shape, dtype=np.float32):
    return RANDOM.integers(-3, 4, shape).astype(dtype)


def window(tap, counts, stride, dilation):
    spans = zip(tap, counts, stride, dilation, strict=True)
    return (..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, n, s, d in spans))


def convolve(x, w, stride=1, padding=0, dilation=1, groups=1):
    rank = x.ndim - 2
    stride, dilation = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *np.broadcast_to(padding, (rank, 2))])
    out = (np.array(x.shape[2:]) - dilation * (np.array(w.shape[2:]) - 1) - 1) // stride + 1
    x = x.reshape(len(x), groups, w.shape[1], *x.shape[2:])
    grouped = w.astype(np.float64).reshape(groups, -1, *w.shape[1:])
    y = sum(
        np.einsum("ngc...,gmc->ngm...", x[window(tap, out, stride, dilation)], grouped[(..., *tap)])
        for tap in np.ndindex(w.shape[2:])
    )
    return y.reshape(len(x), len(w), *out)


def convolve_transposed(x, w, stride, padding, output_padding, groups):
    rank = x.ndim - 2
    full = (np.array(x.shape[2:]) - 1) * stride + w.shape[2:] + output_padding
    y = np.zeros((len(x), groups, w.shape[1], *full))
    grouped_x, grouped_w = x.reshape(len(x), groups, -1, *x.shape[2:]), w.reshape(groups, -1, *w.shape[1:])
    for tap in np.ndindex(w.shape[2:]):
        products = np.einsum("ngc...,gcm->ngm...", grouped_x, grouped_w[(..., *tap)])
        y[window(tap, x.shape[2:], [stride] * rank, [1] * rank)] += products
    return y.reshape(len(x), -1, *full)[(..., *(slice(padding, n - padding) for n in full))]


@pytest.fixture
def run(convjit, tmp_path):
    def call(x, w, *options, code=0):
        for name, array in (("x", x), ("w", w)):
            if array is not None:
                np.save(tmp_path / f"{name}.npy", array)
        result = convjit("run", *FILES, *options, code=code)
        return np.load(tmp_path / "y.npy") if code == 0 else result.stderr

    return call


@pytest.mark.parametrize(
    ("x", "w", "options", "geometry"),
    [
        ((2, 3, 9, 8), (5, 3, 3, 2), [], {}),
        ((1, 4, 30), (6, 4, 5), ["--stride=3", "--padding=2"], {"stride": 3, "padding": 2}),
        ((2, 2, 5, 6, 7), (3, 2, 2, 3, 1), ["--padding", "valid", "--dilation=2"], {"dilation": 2}),
        ((2, 6, 8, 9), (9, 2, 3, 3), ["--groups=3", "--stride=(2, 1)"], {"groups": 3, "stride": (2, 1)}),
        ((1, 2, 7, 7), (2, 2, 4, 3), ["--padding=same"], {"padding": [(1, 2), (1, 1)]}),
        ((1, 2, 7, 7), (2, 2, 3, 3), ["--padding=2:0,0:1"], {"padding": [(2, 0), (0, 1)]}),
        ((1, 5, 6, 6), (7, 5, 3, 3), ["--stag=nChw8c", "--wtag=hwio", "--dtag=nchw"], {}),
        ((0, 2, 5), (3, 2, 2), [], {}),
    ],
)
def test_agrees_with_numpy(run, x, w, options, geometry):
    x, w = integers(*x), integers(*w)
    np.testing.assert_array_equal(run(x, w, *options), convolve(x, w, **geometry).astype("f4"), strict=True)


def test_reals_with_bias_and_relu(run, tmp_path):
    x, w, b = (RANDOM.standard_normal(shape, np.float32) for shape in ((2, 8, 9, 9), (4, 8, 3, 3), 4))
    np.save(tmp_path / "b.npy", b)
    y = run(x, w, "--bias=b.npy", "--attr-post-ops=relu")
    np.testing.assert_allclose(y, np.maximum(convolve(x, w) + b[:, None, None], 0), atol=2e-5)


def test_transposed_weights_have_input_channels_first(run):
    x, w = integers(2, 4, 5, 6), integers(4, 3, 3, 4)
    y = run(x, w, "--deconv", "--stride=2", "--padding=1", "--output-padding=1", "--groups=2")
    np.testing.assert_array_equal(y, convolve_transposed(x, w, 2, 1, 1, 2))


def test_input_without_a_batch(run):
    x, w = integers(3, 8, 8), integers(2, 3, 3, 3)
    np.testing.assert_array_equal(run(x, w), convolve(x[None], w)[0].astype("f4"), strict=True)


@pytest.mark.parametrize(
    ("given", "options", "written"),
    [
        (np.float64, [], np.float64),
        (np.float16, [], np.float16),
        (np.int8, [], np.int32),
        (np.int64, ["--dt=f32"], np.float32),
        (np.int16, ["--dt=float16"], np.float16),
        (np.float64, ["--dt=bf16"], np.float32),
    ],
)
def test_types(run, given, options, written):
    x, w = integers(1, 3, 12, dtype=given), integers(2, 3, 3, dtype=given)
    np.testing.assert_array_equal(run(x, w, *options), convolve(x, w).astype(written), strict=True)


def test_dt_rounds_the_inputs(run):
    assert run(np.full((1, 1, 1), 1.001, "f4"), np.ones((1, 1, 1), "f4"), "--dt=bf16:bf16:f32") == 1


@pytest.mark.parametrize(
    ("version", "order", "dtype"), list(itertools.product([1, 2, 3], "CF", ["<f4", ">f4"]))
)
def test_every_form_of_file(run, tmp_path, version, order, dtype):
    x, w = integers(2, 4, 5, 6), integers(6, 2, 2, 3)
    for name, array in (("x", x), ("w", w)):
        with open(tmp_path / f"{name}.npy", "wb") as file:
            np.lib.format.write_array(file, array.astype(dtype, order=order), version=(version, 0))
    np.testing.assert_array_equal(run(None, None, "--groups=2"), convolve(x, w, groups=2))


@pytest.mark.parametrize(
    ("x", "w", "options", "message"),
    [
        (integers(1, 3, 8), integers(2, 4, 3), [], "has 3 channels"),
        (integers(1, 1, 3, 8, 8), integers(2, 3, 3), [], "needs 3 dimensions"),
        (integers(1, 3, 8), integers(2, 3), [], "--wei has shape (2, 3)"),
        (integers(1, 3, 2), integers(2, 3, 5), [], "output"),
        (integers(1, 4, 8), integers(3, 2, 3), ["--groups=2"], "--groups is 2"),
        (integers(1, 3, 8), integers(2, 3, 3, dtype="f8"), [], "float32 and --wei holds float64"),
        (integers(1, 3, 8, dtype="i8"), integers(2, 3, 3), [], "holds int64"),
        (integers(1, 3, 8, dtype="c8"), integers(2, 3, 3), [], "'<c8'"),
        (np.zeros((1, 3, 8), [("a", "f4")]), integers(2, 3, 3), [], "records"),
        (integers(1, 3, 8), integers(2, 3, 3), ["--stride=0"], "stride"),
        (integers(1, 3, 8), integers(2, 3, 3), ["--stride=two"], "--stride is 'two'"),
        (integers(1, 3, 8), integers(2, 3, 3), ["--stride=1,1"], "each of the 1 spatial axes"),
        (integers(1, 3, 8), integers(2, 3, 3), ["--stride=2", "--padding=same"], "needs stride 1"),
        (integers(1, 3, 8), integers(2, 3, 3), ["--dilation=2147483648"], "dilation"),
        (integers(1, 3, 8), integers(2, 3, 3), ["--output-padding=1"], "only for transposed"),
        (integers(1, 3, 8), integers(2, 3, 3), ["--bias=x.npy"], "--bias has shape (1, 3, 8)"),
        (integers(1, 3, 8), integers(2, 3, 3), ["--dir=bwd_d"], "forward"),
        (integers(1, 3, 8), integers(2, 3, 3), ["--attr-post-ops=add:f32"], "no file for"),
        (integers(1, 3, 8), integers(2, 3, 3), ["--paddng=1"], "did you mean '--padding'"),
        (None, integers(2, 3, 3), [], "'x.npy': No such file"),
    ],
)
def test_bad_input_names_its_cause_and_keeps_the_old_output(run, tmp_path, x, w, options, message):
    (tmp_path / "y.npy").write_text("earlier")
    assert message in run(x, w, *options, code=2)
    assert (tmp_path / "y.npy").read_text() == "earlier"


def npy(shape, data=b""):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "does not start as a .npy"),
        (b"1,2,3\n4,5,6\n", "does not start as a .npy"),
        (b"PK\x03\x04....", ".npz"),
        (b"\x93NUMPY\x04\x00", "version 4"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "the limit is"),
        (npy((1, 3, 8))[:30], "inside its header"),
        (npy((1, 3, 8), bytes(10)), "needs 96 bytes, but it has 10"),
        (npy((1, 1000, 10**10)), "cut short"),
        (npy((10**5, 10**5, 10**5)), "at most"),
        (npy((1, -3, 8)), "sizes of 0 or more"),
        (npy("3"), "not a tuple"),
    ],
)
def test_damaged_file(run, tmp_path, content, message):
    (tmp_path / "x.npy").write_bytes(content)
    error = run(None, integers(2, 3, 3), code=2)
    assert message in error
    assert "x.npy" in error


def test_unwritable_output_leaves_nothing_behind(run, tmp_path):
    assert "cannot write 'none/y.npy'" in run(
        integers(1, 3, 8), integers(2, 3, 3), "--out=none/y.npy", code=2
    )
    assert not list(tmp_path.rglob("*.tmp"))


def test_failure_while_writing_keeps_the_old_output(convjit, run, tmp_path):
    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    earlier = run(integers(1, 3, 800), integers(2, 3, 3))
    assert "cannot write" in convjit("run", *FILES, "--stride=2", code=2, preexec_fn=fill_the_disk).stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), earlier)
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.parametrize(
    "name, dt",
    [
        ("bfloat16", "bf16"),
        ("float8_e4m3fn", "f8_e4m3"),
        ("float8_e5m2", "f8_e5m2"),
        ("float4_e2m1fn", "f4_e2m1"),
    ],
)
def test_the_types_of_ml_dtypes_are_read_when_named(convjit, tmp_path, name, dt):
    x, w, b = (integers(*shape) / 2 for shape in ((1, 4, 7), (2, 4, 3), (2,)))
    for file, array in (("x", x), ("w", np.asfortranarray(w)), ("b", b)):
        np.save(tmp_path / file, array.astype(getattr(ml_dtypes, name)))
    convjit("run", *FILES, "--device=cpu", "--bias=b.npy", f"--dt={dt}:{dt}:f32")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), convolve(x, w) + b[:, None])
    if name != "float8_e5m2":  # which the file names
        assert "ml_dtypes" in convjit("run", *FILES, "--dt=f32", code=2).stderr
