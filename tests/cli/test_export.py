"""export and --kernels, and --range."""

import os
import re
import shutil
from pathlib import Path

import pytest

NO_COMPILER = {"env": {"CONVJIT_LLVM": "/absent", "CONVJIT_CACHE_DIR": ""}}
PTXAS = shutil.which("ptxas", path=os.environ["PATH"] + ":/usr/local/cuda/bin")


def line(length, batch=1):
    return f"mb{batch}ic8oc8_iw{length}kw3sw2pw1"


def export(convjit, *words):
    convjit("export", "--out=a.kernels", *words)
    return convjit.folder / "a.kernels"


@pytest.mark.parametrize(
    "options",
    [
        ["--dir=fwd_b,bwd_d,bwd_wb", "--stag=ncw", "--dtag=ncw"],
        ["--deconv", "--dt=u8:s8:u8"],
        ["--dst-formula=y=x*t0;y,mean(y,2)", "--dst-tensors=f32:7", "--padding-mode=reflect"],
    ],
)
def test_a_range_runs_without_a_compiler(convjit, options):
    export(convjit, "--device=cpu", "--threads=5", "--range=mb1..2_iw100..1500", *options, line(100, 2))
    sizes = [line(100), line(333, 2), line(1024), line(1499, 2)]
    convjit("check", "--kernels=a.kernels", *options, *sizes, **NO_COMPILER)


def test_what_the_file_lacks_is_compiled_or_named(convjit):
    export(convjit, "--device=cpu", line(100))
    convjit("check", "--kernels=a.kernels", line(9000))
    for words in ([line(9000)], ["--tiling=blocks=w,oc/loop=kw,ic", line(100)]):
        failed = convjit("check", "--kernels=a.kernels", *words, code=3, **NO_COMPILER)
        assert "'a.kernels' has no kernels for this problem" in failed.stdout


def test_a_log_is_exported_for_a_target_alone(convjit):
    (convjit.folder / "log").write_text(
        convjit("check", "--device=cpu", line(100), line(5000), env={"CONVJIT_VERBOSE": "1"}).stderr
    )
    target = re.search(r"target (\w+)", convjit("explain", "--device=cpu", line(9)).stdout)[1]
    export(convjit, f"--target={target}", "--batch=log")
    convjit("check", "--kernels=a.kernels", line(100), line(5000), **NO_COMPILER)


@pytest.mark.parametrize(
    "words, mark",
    [
        (["--target=sm_90a"], b".target sm_90a"),
        (["--target=xe2"], b"kernel void"),
        (["--target=neon"], b"\x7fELF"),
        pytest.param(
            ["--target=sm_80", f"--ptxas={PTXAS}"],
            b"\x7fELF",
            marks=pytest.mark.skipif(not PTXAS, reason="ptxas is not installed"),
        ),
    ],
)
def test_any_target_needs_no_hardware(convjit, words, mark):
    assert mark in export(convjit, *words, "--dt=bf16", line(100)).read_bytes()


def test_source_is_compiled_by_the_driver_that_loads_it(convjit):
    if "opencl:0" not in convjit("devices").stdout:
        pytest.skip("there is no OpenCL device")
    export(convjit, "--target=opencl", line(100))
    explained = convjit("explain", "--device=opencl", "--kernels=a.kernels", line(100)).stdout
    assert "tiling chosen by the exported kernels" in explained
    convjit("check", "--device=opencl", "--kernels=a.kernels", line(100))


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[:-1], "it is damaged"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "it is damaged"),
        (lambda data: data.replace(b"\n", b"\r\n"), "copied as text"),
        (lambda data: b"\xef\xbb\xbf" + data, "copied as text"),
        (lambda data: data.replace(b"kernels 1", b"kernels 2", 1), "it has version '2'"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "it starts with 'version https"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(convjit, damage, cause):
    file = export(convjit, "--device=cpu", line(100))
    file.write_bytes(damage(file.read_bytes()))
    message = convjit("check", "--kernels=a.kernels", line(100), code=2).stderr
    assert "'a.kernels': " in message and cause in message


def test_another_devices_file_is_refused(convjit):
    export(convjit, "--target=sm_80", line(100))
    assert "sm_80" in convjit("check", "--device=cpu", "--kernels=a.kernels", line(100), code=2).stderr
    assert "simulator" in convjit("check", "--device=sim", "--kernels=a.kernels", line(100), code=2).stderr


def test_a_failure_leaves_the_earlier_file(convjit):
    before = export(convjit, "--device=cpu", line(100)).read_bytes()
    for words in (["--kernels=a.kernels"], ["--range=iw9..1", line(100)], ["--range=ih1..9", line(100)]):
        convjit("export", "--out=a.kernels", *words, code=2)
    assert (convjit.folder / "a.kernels").read_bytes() == before


def test_a_file_of_version_1_from_an_earlier_build_is_renewed_with_its_tilings(convjit):
    """It holds iw100..3000 of one layer for the target opencl, with a tiling that the model never picks."""
    old = Path(__file__).parents[1] / "data/version1.kernels"
    new = export(convjit, f"--kernels={old}").read_bytes()
    tilings = [set(re.findall(rb"^any \| .* \| (.*)$", data, re.M)) for data in (old.read_bytes(), new)]
    assert tilings[0] == tilings[1] == {b"blocks=w,oc/loop=kw,ic"}
    assert b"--range=iw100..3000\n" in new and b"kernel void" in new


def test_tuning_a_range_serves_all_of_it(convjit):
    convjit(
        "tune", "--device=cpu", "--table=t", "--candidates=2", "--range=iw300..3000", "mb1ic8oc8iw9kw3pw1"
    )
    assert (convjit.folder / "t").read_text().count("ic8oc8") == 2
    explained = convjit(
        "explain", "--device=cpu", "--table=t", "mb1ic8oc8iw301kw3pw1", "mb1ic8oc8iw2999kw3pw1"
    )
    assert explained.stdout.count("tiling chosen by the tuning table") == 2
