"""Builds small ONNX models, and compares a session with the runtime's own."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnxruntime


class Builder:
    """`b.Relu(x)` adds a node and returns its result. An input that is no name becomes a constant."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants = [], [], []

    def __getattr__(self, operator):
        def add(*inputs, **attributes):
            names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
            self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
            return self.nodes[-1].output[0]

        return add

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def constant(self, value):
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def input(self, *shape, kind=onnx.TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", kind, shape))
        return self.inputs[-1].name

    def conv(self, x, inputs, outputs, *taps, **attributes):
        weights = self.normal(outputs, inputs // attributes.get("group", 1), *taps)
        attributes.setdefault("pads", [size // 2 for size in taps] * 2)
        return self.Conv(x, weights / np.float32(weights[0].size ** 0.5), self.normal(outputs), **attributes)

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10
        ).SerializeToString()


def expect_agreement(session, model, *inputs, tolerance=1e-4):
    feed = {f"x{number}": array for number, array in enumerate(inputs)}
    expected = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feed)
    for found, wanted in zip(session.run(None, feed), expected, strict=True):
        np.testing.assert_allclose(
            found, wanted, tolerance, tolerance * np.abs(wanted).max(initial=1), strict=True
        )
