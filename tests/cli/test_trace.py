"""Traces of PyTorch's profiler as batch files."""

import json

import pytest
import torch
from torch import nn


def profile(model, x, path, **options):
    with torch.profiler.profile(**options) as profiler:
        model(x).sum().backward()
    profiler.export_chrome_trace(str(path))


def problems(result):
    return sorted(
        line.removeprefix("ok    ") for line in result.stdout.splitlines() if line.startswith("ok ")
    )


def test_a_trace_gives_each_call_with_its_layout_and_count(convjit, tmp_path):
    shared = nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=2, bias=False)
    up = nn.ConvTranspose2d(4, 6, (3, 2), stride=2, padding=(1, 0), output_padding=(1, 0))
    model = nn.Sequential(nn.Conv2d(3, 4, 3, stride=2), shared, shared, up).to(
        memory_format=torch.channels_last
    )
    profile(model, torch.randn(2, 3, 9, 11), tmp_path / "trace.json", record_shapes=True)
    # The gradient of a sum is one number, broadcast.
    expected = """
        --wtag=ohwi --stag=nchw --dtag=nhwc --dir=FWD_B,BWD_WB mb2ic3oc4_ih9kh3sh2_iw11kw3sw2
        --stag=nhwc --dir=fwd,bwd_d,bwd_w g2mb2ic4oc4_ih4kh3ph2dh1_iw5kw3pw2dw1
        --deconv --wtag=ihwo --dir=FWD_B mb2ic4oc6_ih4oh8kh3sh2ph1_iw5kw2sw2
        --dtag=any --strides=::0x0x0x0 --dir=bwd_d,BWD_WB mb2ic4oc6_ih4oh8kh3sh2ph1_iw5kw2sw2"""
    traced = convjit("bench", "--device=cpu", "--batch=trace.json", "--csv=out.csv")
    assert traced.stdout.endswith("8 passed, 0 failed\n")
    rows = (tmp_path / "out.csv").read_text().splitlines()[1:]
    assert sorted(row.split(",")[6] for row in rows) == ["1"] * 5 + ["2"] * 3
    checked = problems(convjit("check", "--device=cpu", "--batch=trace.json"))
    assert checked == problems(convjit("check", "--device=cpu", *expected.split()))

    # Other tools save it on one line, and Windows in UTF-16.
    text = json.dumps(json.loads((tmp_path / "trace.json").read_text()))
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "saved.json").write_text(text, encoding)
        assert problems(convjit("check", "--device=cpu", "--batch=saved.json")) == checked
    (tmp_path / "cut.json").write_text(text[:-50])
    assert "cut short" in convjit("check", "--batch=cut.json", code=2).stderr


def test_a_trace_without_shapes_says_how_to_get_them(convjit, tmp_path):
    profile(nn.Conv1d(2, 2, 3), torch.randn(1, 2, 8), tmp_path / "trace.json")
    assert "record_shapes=True" in convjit("check", "--batch=trace.json", code=2).stderr


@pytest.mark.parametrize(
    "tail, message", [("[" * 100, "nests deeper"), ('"' + "x" * 2**24, "longer than")], ids=["depth", "event"]
)
def test_the_limits_of_a_trace(convjit, tmp_path, tail, message):
    (tmp_path / "trace.json").write_text('{"traceEvents": [' + tail)
    assert message in convjit("check", "--batch=trace.json", code=2).stderr
