"""ONNX's own node tests of the four convolutions, with their weights as inputs and as constants."""

import numpy as np
import onnx
import pytest
from onnx_cases import node_cases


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
