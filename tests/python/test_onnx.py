"""ONNX's own node tests, run through the C interface as an inference engine would."""

import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_cases import node_cases

LIBRARY = os.environ.get("CONVJIT_LIBRARY", Path(__file__).parents[2] / "build/libconvjit.so")
TYPES = {"float32": 2, "int32": 9, "int8": 10, "uint8": 11}
QUANTITIES = [f"{tensor}_{kind}" for kind in ("scale", "zero_point") for tensor in ("src", "weights", "dst")]
INPUTS = {
    "Conv": "src weights bias",
    "ConvTranspose": "src weights bias",
    "ConvInteger": "src weights src_zero_point weights_zero_point",
    "QLinearConv": "src src_scale src_zero_point weights weights_scale weights_zero_point "
    "dst_scale dst_zero_point bias",
}


def structure(*groups):
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


Tensor = structure(
    (c_int32, "type rank"), (c_int64 * 6, "sizes"), (c_char_p, "tag"), (POINTER(c_int64), "strides")
)
Description = structure(
    (c_size_t, "struct_size"),
    (Tensor, "src weights bias dst"),
    (c_int64 * 3, "stride dilation padding_begin padding_end output_padding"),
    (c_int64, "groups"),
    (c_int32, "direction transposed"),
    (c_int32 * 2, " ".join(QUANTITIES)),
    (c_void_p, "post_ops post_op_count"),
    (c_int32, "math algorithm allow_atomics alignment"),
)
Arguments = structure(
    (
        c_size_t,
        f"struct_size src weights bias dst workspace workspace_bytes {' '.join(QUANTITIES)} operands count",
    )
)


def call(function, *arguments):
    library = ctypes.CDLL(LIBRARY)
    library.convjit_last_error.restype = c_char_p
    assert getattr(library, f"convjit_{function}")(*arguments) == 0, library.convjit_last_error()


def describe(node, arrays, result_type):
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    d = Description(ctypes.sizeof(Description), groups=attributes.get("group", 1), alignment=1)
    d.dst.type = TYPES[result_type.name]
    for name, array in arrays.items():
        kind = TYPES[array.dtype.name]
        setattr(
            d, name, (kind, array.size > 1) if name in QUANTITIES else Tensor(kind, array.ndim, array.shape)
        )
    if node.op_type == "ConvTranspose":
        inputs, outputs, *taps = arrays["weights"].shape
        d.transposed = 1
        d.weights = Tensor(
            d.weights.type, len(taps) + 3, (d.groups, outputs, inputs // d.groups, *taps), b"giohw"
        )
    d.stride, d.dilation, d.output_padding = (
        tuple(attributes.get(name, ())) for name in ("strides", "dilations", "output_padding")
    )
    lists = (
        (c_int64 * 6)(*attributes[name]) if name in attributes else None for name in ("pads", "output_shape")
    )
    call("onnx_padding", byref(d), attributes.get("auto_pad"), *lists)
    return d


@pytest.mark.parametrize("case", node_cases(), ids=lambda case: case.name)
def test_node(case):
    node = case.model.graph.node[0]
    ((inputs, (expected,)),) = case.data_sets
    arrays = {
        name: np.ascontiguousarray(a) for name, a in zip(INPUTS[node.op_type].split(), inputs, strict=False)
    }
    if node.op_type == "QLinearConv" and "bias" in arrays:
        arrays["bias"] = np.float32(arrays["bias"] * arrays["src_scale"] * arrays["weights_scale"])
    device, convolution, dst, workspace_bytes = c_void_p(), c_void_p(), Tensor(), c_size_t()
    call("device_create", b"cpu", None, byref(device))
    call(
        "convolution_create", device, byref(describe(node, arrays, expected.dtype)), None, byref(convolution)
    )
    call("convolution_query", convolution, None, None, byref(dst), byref(workspace_bytes))
    arrays["dst"] = np.empty(dst.sizes[: dst.rank], expected.dtype)
    scratch = np.empty(workspace_bytes.value + 256, np.uint8)
    arrays["workspace"] = scratch[-scratch.ctypes.data % 256 :]
    addresses = {name: array.ctypes.data for name, array in arrays.items()}
    arguments = Arguments(ctypes.sizeof(Arguments), workspace_bytes=workspace_bytes, **addresses)
    call("convolution_run", convolution, byref(arguments), None)
    ctypes.CDLL(LIBRARY).convjit_convolution_destroy(convolution)
    ctypes.CDLL(LIBRARY).convjit_device_destroy(device)
    np.testing.assert_allclose(arrays["dst"], expected, rtol=case.rtol, atol=case.atol, strict=True)
