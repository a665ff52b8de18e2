"""What the provider fuses, and how it meets sizes that vary, threads and bad input."""

import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import convjit.onnxruntime
import numpy as np
import onnx
import pytest
from graphs import Builder, expect_agreement
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import onnxruntime


def vocoder(b):
    x = b.ConvTranspose(b.input("n", 6, "t"), b.normal(6, 4, 4), b.normal(4), strides=[2], pads=[1, 1])
    padded = b.Pad(b.LeakyRelu(x, alpha=0.1), np.int64([0, 0, 2, 0, 0, 0]), mode="edge")
    return b.model(b.Tanh(b.Div(b.Add(x, b.conv(padded, 4, 4, 3, pads=[0, 0])), 3.0)))


def test_a_vocoder_at_lengths_that_vary(open_session):
    model = vocoder(b := Builder())
    session, regions = open_session(model)
    assert regions == ["ConvTranspose LeakyRelu", "Pad Conv Add Div Tanh"]
    for batch, length in [(1, 40), (1, 41), (2, 41), (1, 1), (3, 700), (0, 5), (1, 40)]:
        expect_agreement(session, model, b.normal(batch, 6, length))


def test_a_mobile_block_stays_with_convjit_from_end_to_end(open_session):
    b = Builder()
    x = b.input(2, 8, 9, 9)
    y = b.HardSwish(b.conv(b.Clip(b.conv(x, 8, 16, 1, 1), 0.0, 6.0), 16, 16, 3, 3, group=16))
    gate = b.HardSigmoid(b.conv(b.GlobalAveragePool(y), 16, 16, 1, 1))
    y = b.Add(b.conv(b.Mul(y, gate), 16, 8, 1, 1), x)
    model = b.model(b.ReduceMean(y, np.int64([-1, 2]), keepdims=0))
    session, regions = open_session(model)
    assert regions[1:3] == ["Conv HardSwish GlobalAveragePool", "Conv HardSigmoid"]
    assert regions[3:] == ["Mul", "Conv Add ReduceMean"]
    expect_agreement(session, model, b.normal(2, 8, 9, 9))


def test_an_operand_may_turn_out_larger_than_the_result(open_session):
    b = Builder()
    y = b.Relu(b.conv(b.input("n", 3, "t"), 3, 4, 1))
    total = b.Add(y, b.input("m", 4, "u"))
    model = b.model(y, b.conv(b.Mul(total, b.ReduceMean(total, np.int64([2]))), 4, 2, 1))
    session, regions = open_session(model)
    assert regions[0] == "Conv Relu Add ReduceMean Mul"
    for first, second in [
        ((1, 1), (2, 7)),
        ((2, 7), (2, 7)),
        ((2, 7), (1, 1)),
        ((1, 5), (3, 1)),
        ((1, 1), (1, 9)),
    ]:
        expect_agreement(session, model, b.normal(first[0], 3, first[1]), b.normal(second[0], 4, second[1]))
    with pytest.raises(InvalidArgument, match="x1 has the shape .* does not broadcast"):
        session.run(None, {"x0": b.normal(1, 3, 5), "x1": b.normal(1, 4, 6)})


def test_what_a_subgraph_or_the_runtime_reads_keeps_its_layout(open_session):
    b = Builder()
    first = b.conv(b.input(1, 3, 5, 5), 3, 4, 3, 3)
    second = b.conv(first, 4, 4, 3, 3)
    third = b.conv(second, 4, 4, 1, 1)
    result = [onnx.helper.make_empty_tensor_value_info("inner")]
    branch = onnx.helper.make_graph([onnx.helper.make_node("Neg", [first], ["inner"])], "branch", [], result)
    chosen = b.If(b.input(kind=onnx.TensorProto.BOOL), then_branch=branch, else_branch=branch)
    model = b.model(chosen, b.MaxPool(second, kernel_shape=[2, 2]), b.Conv(third, third))
    session, regions = open_session(model)
    assert regions == ["Conv"] * 4
    expect_agreement(session, model, b.normal(1, 3, 5, 5), np.array(True))


def test_integers_with_a_bias_and_scales_for_each_channel(open_session):
    b = Builder()
    x, weights = (
        b.input(1, 8, "t", kind=onnx.TensorProto.UINT8),
        b.random.integers(-60, 60, (5, 8, 3), np.int8),
    )
    of_weights = np.abs(b.normal(5)) / 100, np.zeros(5, np.int8)
    bias = b.random.integers(-999, 999, 5, np.int32)
    y = b.QLinearConv(x, 0.1, np.uint8(100), weights, *of_weights, 0.2, np.uint8(128), bias, pads=[1, 1])
    model = b.model(
        b.Cast(y, to=onnx.TensorProto.FLOAT), b.ConvInteger(x, weights.view(np.uint8), np.uint8(7))
    )
    session, regions = open_session(model)
    assert sorted(regions) == ["ConvInteger", "QLinearConv"]
    expect_agreement(session, model, b.random.integers(0, 256, (1, 8, 50), np.uint8), tolerance=1e-6)


def test_runs_at_once_on_one_session(open_session):
    model = vocoder(b := Builder())
    session, _ = open_session(model)
    inputs = [b.normal(1, 6, 50 + 7 * number) for number in range(24)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda x: expect_agreement(session, model, x), inputs))


def test_nothing_compiles_within_the_sizes_that_were_prepared(open_session, capfd, monkeypatch):
    monkeypatch.setenv("CONVJIT_VERBOSE", "1")
    b = Builder()
    model = b.model(b.Relu(b.conv(b.input(1, 5, "t"), 5, 7, 5)))
    session, _ = open_session(model, sizes="30..3000")
    session.run(None, {"x0": b.normal(1, 5, 100)})
    capfd.readouterr()
    for length in range(30, 3000, 111):
        session.run(None, {"x0": b.normal(1, 5, length)})
    log = capfd.readouterr().err
    assert "convjit: plan" in log and "convjit: compiled" not in log


@pytest.mark.parametrize("allowed", ["0", "1"])
def test_winograd_only_when_it_is_allowed(open_session, capfd, monkeypatch, allowed):
    monkeypatch.setenv("CONVJIT_VERBOSE", "1")
    b = Builder()
    model = b.model(b.Relu(b.conv(b.input(1, 64, "h", "w"), 64, 64, 3, 3)))
    session, _ = open_session(model, winograd=allowed)
    for side in (32, 5):
        expect_agreement(session, model, b.normal(1, 64, side, side))
    assert ("winograd=" in capfd.readouterr().err) == (allowed == "1")


def test_bad_input_is_named_and_the_session_goes_on(open_session):
    b = Builder()
    model = b.model(b.conv(b.input(1, "c", "t"), 3, 4, 5, pads=[0, 0]))
    session, _ = open_session(model)
    for shape, cause in [((1, 3, 4), "has 4 elements, and the filter needs 5"), ((1, 2, 9), "channels")]:
        with pytest.raises(InvalidArgument, match=cause):
            session.run(None, {"x0": b.normal(*shape)})
    expect_agreement(session, model, b.normal(1, 3, 9))
    with pytest.raises(Exception, match="ep.convjit.sizes is 'many', but must be like 16..100000"):
        open_session(model, sizes="many")


def test_options_serve_several_sessions(open_session):
    model, options = vocoder(b := Builder()), onnxruntime.SessionOptions()
    for options.intra_op_num_threads in (1, 2):
        session = convjit.onnxruntime.InferenceSession(model, options)
        assert session.get_providers() == ["convjit", "CPUExecutionProvider"]
        expect_agreement(session, model, b.normal(1, 6, 40))


@pytest.mark.parametrize("seed", range(int(os.environ.get("CONVJIT_EXAMPLES", 16))))
def test_a_random_graph(open_session, seed):
    draw, b = random.Random(seed), Builder(seed)
    rank = draw.choice((1, 2, 2, 3))
    values = [b.input(*([2, 4, *[5] * rank] if seed % 2 else ["n", 4, *"dhw"[:rank]]))]

    def pick():
        return values[-1] if draw.random() < 0.6 else draw.choice(values)

    def padded():
        pads = np.int64([0, 0, *[1] * rank] * 2)
        return b.conv(
            b.Pad(pick(), pads, mode=draw.choice(("constant", "reflect", "edge", "wrap"))),
            4,
            4,
            *[3] * rank,
            pads=[0] * 2 * rank,
        )

    unary = [
        "Relu",
        "Sigmoid",
        "Tanh",
        "Softplus",
        "Erf",
        "Sin",
        "Abs",
        "Neg",
        "Elu",
        "Gelu",
        "Mish",
        "HardSigmoid",
        "Atan",
    ]
    steps = [
        lambda: b.conv(pick(), 4, 4, *draw.choices((1, 3), k=rank), group=draw.choice((1, 2, 4))),
        lambda: b.ConvTranspose(pick(), b.normal(4, 2, *[3] * rank) / 4, group=2, auto_pad="SAME_UPPER"),
        padded,
        lambda: getattr(b, draw.choice(unary))(pick()),
        lambda: getattr(b, draw.choice(("Add", "Sub", "Max", "Min")))(pick(), pick()),
        lambda: getattr(b, draw.choice(("Mul", "PRelu")))(pick(), b.normal(4, *[1] * rank)),
        lambda: b.Sub(pick(), b.ReduceMean(pick(), np.int64(draw.sample(range(rank + 2), 2)))),
        lambda: b.Div(pick(), b.Sqrt(b.Add(b.GlobalAveragePool(b.Pow(pick(), 2.0)), 0.1))),
    ]
    for step in [steps[0], *draw.choices(steps, (3, 1, 1, 3, 3, 1, 1, 1), k=draw.randint(3, 14))]:
        values.append(step())
    model = b.model(*[one for one in values[1:-1] if draw.random() < 0.15], values[-1])
    session, _ = open_session(model)
    for shape in [(2, 4, *[5] * rank), (1, 4, *range(3, 3 + rank))][: 2 - seed % 2]:
        expect_agreement(session, model, b.normal(*shape))


def test_the_manuals_example(open_session, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/onnxruntime.md").read_text()
    monkeypatch.chdir(tmp_path)
    b = Builder()
    b.inputs.append(onnx.helper.make_tensor_value_info("audio", onnx.TensorProto.FLOAT, (1, 1, "t")))
    (tmp_path / "model.onnx").write_bytes(b.model(b.conv("audio", 1, 2, 3)))
    names = {}
    for example in re.findall(r"^```python\n(.*?)^```$", page, re.M | re.S):
        exec(example, names)
    assert names["outputs"][0].shape == (1, 2, 16000)
