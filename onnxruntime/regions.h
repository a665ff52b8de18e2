// Cuts the nodes that convjit takes into regions, each of which is one call of the library.
//
// A region starts at a convolution, or at pointwise work between two convolutions that neither could take. A
// node may join only the last region that it depends on, and its other inputs must not depend on that one, so
// fusing regions makes no cycle.
#pragma once

#include "operators.h"

namespace convjit::onnx {

struct Region {
  size_t rank = 0;
  std::optional<Node> pad;
  std::optional<Node> convolution;
  std::vector<Node> after;
  std::string source;                      // what the first node reads
  std::vector<std::string> results;        // that others need; any that is as large as the whole comes first
  std::map<std::string, bool> is_reduced;  // for each value that it computes

  std::vector<Node> nodes() const;
  // The value that is x in the formula.
  const std::string& element() const { return convolution ? convolution->outputs[0] : source; }
};

struct Formula {
  std::string text;
  std::vector<std::string> tensors;
};

Formula formula_of(const Region& region, const Values& values);

std::vector<Region> find_regions(const Graph& graph);

// One region for each of its nodes, but that the padding stays with the convolution.
std::vector<Region> split(const Region& region, const Values& values);

}  // namespace convjit::onnx
