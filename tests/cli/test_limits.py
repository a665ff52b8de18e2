"""Input at and past the stated limits."""

import re
import struct

import pytest

TARGETS = [
    "sm_90a",
    "sm_120",
    "sm_89",
    "sm_80",
    "avx512",
    "avx2",
    "neon",
    "xe-lp",
    "xe-hpg",
    "xe-hpc",
    "xe2",
    "xe3",
    "opencl",
]


def test_every_target_is_covered(convjit):
    assert f"targets: {', '.join(TARGETS)}\n" in convjit("devices").stdout


@pytest.mark.parametrize("target", TARGETS)
def test_code_stays_small_for_100000_taps(convjit, tmp_path, target):
    layers = ["mb1_ic16oc16_iw200000kw100000", "g8mb1_ic8oc8_ih400kh317sh2"]
    out = convjit("emit", f"--target={target}", "--out=code", "--dt=bf16", "--dir=fwd,bwd_d,bwd_w", *layers)
    assert len(set(re.findall(r"--dir=.*", out.stdout))) == 6
    # Three bytes for each tap would be more.
    assert max(file.stat().st_size for file in (tmp_path / "code").iterdir()) < 300_000


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check", "--batch=self.txt"], "self.txt:1: '--batch=self.txt': the file includes itself"),
        (["check", "--batch=long.txt"], "longer than the limit of 16777216 bytes"),
        (["check", "--table=long.txt", "ic1oc1iw1kw1"], "longer than the limit of 67108864 bytes"),
        (["check", "ic1oc1iw9kw3dw2147483647"], "is 2147483648; it must be from 1 to 2147483647"),
        (
            ["run", "--src=petabyte.npy", "--wei=petabyte.npy", "--out=y.npy"],
            "at most 70368744177664 elements",
        ),
    ],
)
def test_input_past_a_limit_is_refused(convjit, tmp_path, words, message):
    (tmp_path / "self.txt").write_text("--batch=self.txt")
    with open(tmp_path / "long.txt", "wb") as sparse:
        sparse.truncate(1 << 30)
    header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (1048576, 1048576, 128)}\n"
    (tmp_path / "petabyte.npy").write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header)
    assert message in convjit(*words, code=2).stderr


@pytest.mark.parametrize("loops", ["unroll=ic1048576", "columns=oc257", "unroll=ic2048/columns=oc256"])
def test_a_tiling_cannot_ask_for_unbounded_code(convjit, loops):
    tiling = f"--tiling=blocks=n,h,w,oc/loop=ic,kh,kw/{loops}"
    assert "can be unrolled" in convjit("emit", "--target=sm_80", tiling, "ic8oc8ih8kh3", code=2).stderr
