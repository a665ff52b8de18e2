"""Writes the convolutions of an ONNX model as a batch file."""

import collections
import re
import sys
from collections.abc import Iterator

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

OPEN_SIZE = 256  # stands for a spatial size that the model leaves open

# Which input of each operator the weights are.
_WEIGHTS = {"Conv": 1, "ConvTranspose": 1, "ConvInteger": 1, "QLinearConv": 3}
_TYPES: dict[int, str] = {
    TensorProto.FLOAT: "f32",
    TensorProto.DOUBLE: "f64",
    TensorProto.FLOAT16: "f16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.UINT8: "u8",
    TensorProto.INT8: "s8",
    TensorProto.INT32: "s32",
}

_Tensors = dict[str, tuple[int, list[int]]]  # the type and the sizes, with 0 for an open one


def _convolutions(graph: onnx.GraphProto, outer: _Tensors) -> Iterator[tuple[onnx.NodeProto, _Tensors]]:
    tensors = dict(outer)
    for value in (*graph.input, *graph.value_info, *graph.output):
        kind = value.type.tensor_type
        tensors[value.name] = kind.elem_type, [dim.dim_value for dim in kind.shape.dim]
    tensors.update({one.name: (one.data_type, list(one.dims)) for one in graph.initializer})
    for node in graph.node:
        if node.op_type in _WEIGHTS and node.domain in ("", "ai.onnx"):
            yield node, tensors
        for attribute in node.attribute:
            yield from _convolutions(attribute.g, tensors)


def _axes(node: onnx.NodeProto, sizes: list[int], taps: list[int]) -> Iterator[str]:
    given = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    rank, mode = len(taps), given.get("auto_pad", b"NOTSET")
    for i, axis in enumerate("dhw"[-rank:]):
        size, stride, dilation = (
            sizes[i],
            *(given.get(key, [1] * rank)[i] for key in ("strides", "dilations")),
        )
        extent, same = (taps[i] - 1) * dilation + 1, mode.startswith(b"SAME")
        before, after = given.get("pads", [0] * 2 * rank)[i::rank]
        if node.op_type == "ConvTranspose":
            whole = (size - 1) * stride + extent + given.get("output_padding", [0] * rank)[i]
            output = size * stride if same else whole - before - after
            output = given.get("output_shape", [output] * rank)[i - rank]
            total = max(whole - output, 0)
        else:
            output = -(-size // stride) if same else (size + before + after - extent) // stride + 1
            total = max((output - 1) * stride + extent - size, 0)
        if same or "output_shape" in given:
            before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
        keys = {"i": size, "o": output, "k": taps[i], "s": stride, "d": dilation - 1, "p": before}
        yield "".join(f"{key}{axis}{value}" for key, value in keys.items())


def _plain(name: str) -> str:
    """The end of a node's name, with nothing that a batch file would read as more than a name."""
    return re.sub(r"[^A-Za-z0-9./:-]", "_", name[-60:])


def batch_of(path: str) -> str:
    """Raises ValueError or OSError if the file is no model with convolutions."""
    try:
        model = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False), data_prop=True)
    except (DecodeError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(f"it is not a valid ONNX model: {error}") from None
    names: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    notes = collections.Counter[str]()
    for node, tensors in _convolutions(model.graph, {}):
        operands = node.input[0], node.input[_WEIGHTS[node.op_type]], node.output[0]
        kinds, (src, weights, _) = zip(*(tensors.get(name, (0, [])) for name in operands), strict=True)
        if not (3 <= len(weights) <= 5 and all(weights)):
            notes["left out, for weights whose sizes are open or that have over three spatial axes"] += 1
            continue
        if len(src) != len(weights):
            src = [0] * len(weights)
        notes[f"given {OPEN_SIZE} for an open spatial size, which --range replaces"] += not all(src[2:])
        groups = next((one.i for one in node.attribute if one.name == "group"), 1)
        transposed = node.op_type == "ConvTranspose"
        inputs, outputs = (weights[0], weights[1] * groups)[:: 1 if transposed else -1]
        axes = "_".join(_axes(node, [size or OPEN_SIZE for size in src[2:]], weights[2:]))
        types = ":".join(_TYPES.get(kind or kinds[1], "f32") for kind in kinds)
        layer = f"--{'de' * transposed}conv g{groups}mb{src[0] or 1}ic{inputs}oc{outputs}_{axes}"
        names["" if types == "f32:f32:f32" else f"--dt={types}", layer].append(node.name or node.output[0])
    for note, count in (+notes).items():
        print(f"convjit: {path}: {count} of the layers were {note}", file=sys.stderr)
    if not names:
        raise ValueError("it has no convolution")
    # The layers in f32 come first, since they take the type in force.
    lines = [
        f'{types} {layer}n"{_plain(found[0])}*{len(found)}"'
        for (types, layer), found in sorted(names.items(), key=lambda item: item[0][0])
    ]
    return "\n".join([*lines, "--conv", "--dt=" * any(types for types, _ in names)])
