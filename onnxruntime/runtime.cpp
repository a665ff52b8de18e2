#include "runtime.h"

#include <algorithm>

namespace convjit::onnx {
namespace {

constexpr int64_t kMostNumbers = 16;  // of a constant whose values are read as attributes are

int32_t type_of(ONNXTensorElementDataType type) {
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return CONVJIT_F32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return CONVJIT_F16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return CONVJIT_S32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: return CONVJIT_S8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return CONVJIT_U8;
    default: return 0;
  }
}

Ort::ConstValue constant_of(const Ort::ConstValueInfo& info) {
  Ort::ConstValue tensor;
  Ort::ThrowOnError(info.GetInitializer(tensor));
  return tensor;
}

std::vector<double> numbers_of(const Ort::ConstValue& tensor) {
  const Ort::TensorTypeAndShapeInfo shape = tensor.GetTensorTypeAndShapeInfo();
  const auto all = [&](const auto* first) {
    return std::vector<double>(first, first + shape.GetElementCount());
  };
  switch (shape.GetElementType()) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return all(tensor.GetTensorData<float>());
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return all(tensor.GetTensorData<int64_t>());
    default: return {};
  }
}

Value read_value(const Ort::ConstValueInfo& info) {
  Value value{.is_constant = info.IsConstantInitializer(), .uses = info.IsGraphOutput() ? 1 : 0};
  const OrtTypeInfo* known = nullptr;
  // It fails for a value whose type was never inferred.
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(info, &known)).IsOK() || known == nullptr) return value;
  const Ort::ConstTypeInfo type(known);
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) return value;
  const Ort::ConstTensorTypeAndShapeInfo tensor = type.GetTensorTypeAndShapeInfo();
  value.type = type_of(tensor.GetElementType());
  if (tensor.HasShape()) value.sizes = tensor.GetShape();
  if (value.is_constant && value.sizes && elements_of(*value.sizes) <= kMostNumbers)
    value.numbers = numbers_of(constant_of(info));
  return value;
}

template <class Number>
std::vector<double> read_numbers(const Ort::ConstOpAttr& attribute, bool is_list) {
  std::vector<Number> numbers(is_list ? 0 : 1);
  Ort::ThrowOnError(is_list ? attribute.GetValueArray(numbers) : attribute.GetValue(numbers[0]));
  return {numbers.begin(), numbers.end()};
}

void read_attribute(const Ort::ConstOpAttr& attribute, Node& node) {
  const OrtOpAttrType type = attribute.GetType();
  if (type == ORT_OP_ATTR_INT || type == ORT_OP_ATTR_INTS)
    node.numbers[attribute.GetName()] = read_numbers<int64_t>(attribute, type == ORT_OP_ATTR_INTS);
  if (type == ORT_OP_ATTR_FLOAT) node.numbers[attribute.GetName()] = read_numbers<float>(attribute, false);
  if (type == ORT_OP_ATTR_STRING) Ort::ThrowOnError(attribute.GetValue(node.texts[attribute.GetName()]));
}

}  // namespace

Graph read_graph(const Ort::ConstGraph& graph) {
  Graph made;
  const auto name_of = [&](const Ort::ConstValueInfo& info, int uses) -> std::string {
    if (info == nullptr) return "";
    const auto [entry, fresh] = made.values.try_emplace(info.GetName());
    if (fresh) entry->second = read_value(info);
    entry->second.uses += uses;
    return entry->first;
  };
  for (const Ort::ConstNode& given : graph.GetNodes()) {
    const bool is_offered = given.GetDomain().empty() && given.GetEpName().empty();
    Node node{.position = made.nodes.size(), .type = is_offered ? given.GetOperatorType() : ""};
    for (const auto& inputs : {given.GetInputs(), given.GetImplicitInputs()}) {
      for (const Ort::ConstValueInfo& input : inputs) node.inputs.push_back(name_of(input, 1));
    }
    for (const Ort::ConstValueInfo& output : given.GetOutputs()) node.outputs.push_back(name_of(output, 0));
    for (const Ort::ConstOpAttr& attribute : given.GetAttributes()) read_attribute(attribute, node);
    made.nodes.push_back(std::move(node));
  }
  made.values[""] = {};
  return made;
}

Constants read_constants(const Ort::ConstGraph& graph) {
  Constants constants;
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    for (const Ort::ConstValueInfo& input : node.GetInputs()) {
      if (input == nullptr || !input.IsConstantInitializer()) continue;
      const Ort::ConstValue tensor = constant_of(input);
      const auto* first = static_cast<const std::byte*>(tensor.GetTensorRawData());
      constants[input.GetName()].assign(first, first + tensor.GetTensorSizeInBytes());
    }
  }
  return constants;
}

Array array_of(const Ort::ConstValue& tensor) {
  return {tensor.GetTensorTypeAndShapeInfo().GetShape(), tensor.GetTensorRawData()};
}

}  // namespace convjit::onnx
