"""ONNX's own node tests of the four convolutions, with their weights as inputs and as constants."""

import importlib

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_tests

OPERATORS = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv")


def node_cases():
    # Each module adds its cases on import. collect_testcases() would import every operator's, for a minute.
    for operator in OPERATORS:
        importlib.import_module(f"{node_tests.__name__}.{operator.lower()}")
    cases = [case for case in node_tests._NodeTestCases if case.model.graph.node[0].op_type in OPERATORS]
    assert {case.model.graph.node[0].op_type for case in cases} == set(OPERATORS)
    return cases


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("case", node_cases(), ids=lambda case: case.name)
def test_node(open_session, case, constant):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.ir_version = 10
    ((inputs, (expected,)),) = case.data_sets
    feed = {one.name: np.asarray(array) for one, array in zip(model.graph.input, inputs, strict=True)}
    while constant and len(feed) > 1:
        name = model.graph.input.pop().name
        model.graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(name), name))
    session, regions = open_session(model.SerializeToString())
    assert regions == [model.graph.node[0].op_type]
    np.testing.assert_allclose(session.run(None, feed)[0], expected, case.rtol, case.atol, strict=True)
