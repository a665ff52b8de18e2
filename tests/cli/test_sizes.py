"""Sizes change neither the format of packed weights nor, through long strides, what a tiny layer costs."""

import math
import re

import pytest

HOPPER = ["--device=sim", "--target=sm_90a"]
LONGEST = 2**31 - 1


def chosen(convjit, *words):
    return re.findall(r"^Chosen, .*: (\S+)$", convjit("explain", *words).stdout, re.MULTILINE)


def layout_of(tiling):
    return tuple(re.findall(r"(?:weights|winograd)=\w+", tiling))


def images(layer, pads=(1,)):
    return [f"{layer}_ih{side}kh3ph{pad}" for side in (3, 7, 14, 56, 200) for pad in pads]


LINES = [f"ic96oc80_iw{length}kw3" for length in (3, 4, 9, 50, 3000)]


@pytest.mark.parametrize(
    "words",
    [
        ["--target=avx512", *LINES],
        ["--target=avx2", "--stag=abx,axb", "--dtag=abx", *LINES],
        ["--target=avx512", *images("ic64oc256", pads=(0, 1))],
        ["--target=avx512", "--dt=u8:s8:u8", *images("ic64oc96")],
        ["--target=neon", *images("g48ic48oc48")],
        ["--target=avx2", "--dir=bwd_d", *images("ic40oc72")],
        ["--target=avx2", "--dir=bwd_w", *images("ic40oc72")],
        ["--target=avx2", "--deconv", *images("ic40oc72")],
        ["--target=avx512", "--alg=auto", *images("ic128oc128")],
        ["--target=avx512", "--alg=wino", "--workspace-limit=4M", *images("ic128oc128")],
        ["--target=sm_90a", "--dir=bwd_d", "--attr-fpmath=tf32", *images("ic64oc64")],
    ],
    ids=lambda words: " ".join(words[:3]),
)
def test_a_layer_has_one_layout_of_weights(convjit, words):
    tilings = chosen(convjit, "--mb=0,1,32", *words)
    assert len(set(tilings)) > 2
    assert len(set(map(layout_of, tilings))) == 1


def test_a_table_cannot_change_the_layout_at_one_size(convjit, tmp_path):
    words = ["--target=avx2", LINES[3]]
    [usual] = chosen(convjit, *words)
    [own] = layout_of(usual)
    loops = "blocks=n,w,oc/loop=ic,kw/columns=oc8"
    for tiling, taken in ((f"{own}/{loops}", True), (f"weights=adcb/{loops}", False), (loops, False)):
        (tmp_path / "table").write_text(f"convjit-table 1\nchip | avx2 | {LINES[3]} | 1 | {tiling}\n")
        assert chosen(convjit, "--table=table", *words) == [tiling if taken else usual]
    [reason] = convjit.logged("skipped", "explain", "--table=table", *words)
    assert "tune it again" in reason


def cube(narrow, wide, stride, dilation=1, pad=0, transposed=False):
    sizes = (narrow, wide) if transposed else (wide, narrow)
    axes = "".join(
        f"_i{a}{sizes[0]}o{a}{sizes[1]}k{a}2s{a}{stride}d{a}{dilation - 1}p{a}{pad}" for a in "dhw"
    )
    return ["--deconv" if transposed else "--conv", "mb1ic2oc2" + axes]


STRIDED = [
    word
    for transposed in (False, True)
    for geometry in [
        (1, 3, LONGEST),
        (1, 3, 4194304),
        (2, 3, 1000, 1, 999),
        (1, 4, LONGEST, 2),
        (2, 3, LONGEST, LONGEST - 1, LONGEST - 1),
        (3, 2, 65536, 65536, 65536),
    ]
    for word in cube(*geometry, transposed=transposed)
]


@pytest.mark.parametrize("target", ["sm_90a", "sm_80", "xe-hpc", "xe-hpg", "opencl", "avx512", "neon"])
def test_long_strides_cost_what_the_tensors_do(convjit, target):
    words = [f"--target={target}", "--dir=fwd,bwd_d,bwd_w", "--dt=bf16", *STRIDED]
    gemms = re.findall(r"^(?:forward|backward_\w+):.*", convjit("explain", *words).stdout, re.MULTILINE)
    assert len(gemms) == 36
    assert max(math.prod(map(int, re.findall(r" (\d+)[,)]", gemm))) for gemm in gemms) < 100_000
    assert convjit("check", "--device=sim", *words).stdout.endswith("36 passed, 0 failed\n")


def test_long_strides_on_the_cpu(convjit):
    quantised = ["--dt=u8:s8:s32", "--attr-zero-points=src:common:3+wei:common:1"]
    out = convjit("check", "--device=cpu", *STRIDED[12:], *quantised, *STRIDED[-4:]).stdout
    assert out.endswith("8 passed, 0 failed\n")


def test_coordinates_past_32_bits_are_not_left_to_tile_copies(convjit):
    convjit("check", *HOPPER, "--deconv", "--dir=bwd_w", f"mb1ic3oc16_iw1ow5kw3sw{LONGEST}dw{LONGEST - 1}pw0")


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_problems_does_not_matter(convjit, order):
    layers = [f"mb9ic8oc16_iw{length}kw1" for length in range(2, 9)][::order]
    convjit("check", "--jobs=1", *HOPPER, "--dir=bwd_w", "--stag=ncw", "--dtag=ncw", *layers)
