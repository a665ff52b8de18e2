"""The package's command takes the layers of an ONNX model."""

import csv
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from graphs import Builder


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "convjit", *arguments], capture_output=True, text=True)


@pytest.fixture
def model(tmp_path):
    b = Builder()
    x = b.conv(b.conv(b.input("n", 4, 9, 10), 4, 4, 3, 3), 4, 4, 3, 3)
    b.nodes[0].name = 'first" --mb=7\n'
    x = b.Conv(x, b.normal(6, 2, 2, 3), group=2, strides=[2, 2], auto_pad="SAME_LOWER")
    x = b.ConvTranspose(x, b.normal(6, 3, 3, 3), strides=[2, 2], pads=[1, 0, 1, 1], output_padding=[1, 0])
    codes = b.ConvInteger(b.input(2, 3, "t", kind=onnx.TensorProto.UINT8), np.ones((5, 3, 3), "i1"))
    path = tmp_path / "model.onnx"
    path.write_bytes(b.model(x, codes))
    return path


def test_each_distinct_layer_comes_once_with_its_count(model):
    table = model.with_suffix(".csv")
    done = command("bench", "--device=cpu", model, "ic2oc2iw3kw1", f"--csv={table}")
    assert done.returncode == 0 and "5 passed" in done.stdout, done.stderr
    assert "1 of the layers were given 256" in done.stderr
    for expected in (
        r"mb1_ic4oc4_ih9oh9kh3ph1_iw10ow10kw3pw1 .*first__--mb_7_",
        r"g2mb1_ic4oc6_ih9oh5kh2sh2ph1_iw10ow5kw3sw2pw1",
        r"--deconv .*mb1_ic6oc3_ih5oh10kh3sh2ph1_iw5ow10kw3sw2pw0",
        r"--dt=u8:s8:s32 .*mb2_ic3oc5_iw256ow254kw3pw0",
        r"  --dir=FWD_B --dt=f32 .*mb2_ic2oc2",
    ):
        assert re.search(expected, done.stdout), done.stdout
    assert [row["count"] for row in csv.DictReader(table.read_text().splitlines())] == ["2", *"1111"]


def test_the_model_is_never_written_over(model):
    before = model.read_bytes()
    done = command("bench", f"--batch={model}", f"--csv={model}")
    assert done.returncode == 2 and "write over" in done.stderr and model.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "cause"), [(b"version https://git-lfs", "not a valid"), (b"", "no conv")]
)
def test_another_file_gets_its_cause(model, content, cause):
    model.write_bytes(content)
    done = command("explain", model)
    assert done.returncode == 2 and cause in done.stderr
