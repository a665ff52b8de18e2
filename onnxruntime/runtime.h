// ONNX Runtime's interface, and its graphs and tensors in the provider's terms.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "graph.h"
#include "layer.h"

namespace convjit::onnx {

// Nodes are numbered as GetNodes() lists them.
Graph read_graph(const Ort::ConstGraph& graph);

// Copies of the constants that the graph's nodes read.
Constants read_constants(const Ort::ConstGraph& graph);

Array array_of(const Ort::ConstValue& tensor);

}  // namespace convjit::onnx
