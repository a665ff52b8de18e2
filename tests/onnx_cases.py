"""The onnx package's node tests for its four convolutions."""

import importlib

from onnx.backend.test.case import node as node_tests

OPERATORS = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv")


def node_cases():
    # Each module adds its cases on import. collect_testcases() would import every operator's, for a minute.
    for operator in OPERATORS:
        importlib.import_module(f"{node_tests.__name__}.{operator.lower()}")
    cases = [case for case in node_tests._NodeTestCases if case.model.graph.node[0].op_type in OPERATORS]
    assert {case.model.graph.node[0].op_type for case in cases} == set(OPERATORS)
    return cases
