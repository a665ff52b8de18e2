// What the provider knows of an ONNX graph, as plain values.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace convjit::onnx {

using Sizes = std::vector<int64_t>;

constexpr int64_t kUnknown = -1;  // a size that only a run tells

struct Value {
  int32_t type = 0;  // convjit's, or 0 for any other
  std::optional<Sizes> sizes;
  bool is_constant = false;
  std::vector<double> numbers;  // of a constant that has only a few, such as axes or a bound
  int uses = 0;                 // as an input of a node or of its subgraphs, or as an output of the graph
};

struct Node {
  size_t position = 0;
  std::string type;                 // empty outside ONNX's own domain
  std::vector<std::string> inputs;  // An absent one is empty.
  std::vector<std::string> outputs;
  std::map<std::string, std::vector<double>> numbers;  // attributes
  std::map<std::string, std::string> texts;

  std::string input(size_t number) const { return number < inputs.size() ? inputs[number] : ""; }
  Sizes list(const std::string& name) const {
    const auto found = numbers.find(name);
    return found == numbers.end() ? Sizes() : Sizes(found->second.begin(), found->second.end());
  }
  double number(const std::string& name, double otherwise) const {
    const auto found = numbers.find(name);
    return found == numbers.end() || found->second.empty() ? otherwise : found->second[0];
  }
  std::string text(const std::string& name, const std::string& otherwise) const {
    return texts.contains(name) ? texts.at(name) : otherwise;
  }
};

using Values = std::map<std::string, Value>;

struct Graph {
  std::vector<Node> nodes;  // Each comes after those that it reads.
  Values values;
};

}  // namespace convjit::onnx
