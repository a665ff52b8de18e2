#include "regions.h"

#include <convjit/convjit.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace convjit::onnx {
namespace {

// These stay within the library's limits on a formula.
constexpr size_t kMostNodes = 24;
constexpr size_t kMostTensors = 12;
constexpr size_t kMostResults = 8;
constexpr int kMostReductions = 4;

bool is_float(const Value& value) { return value.type == CONVJIT_F32 || value.type == CONVJIT_F16; }

// Whether the sizes that are known already say that `operand` would broadcast `whole`.
bool outgrows(const Value& operand, const Value& whole, size_t rank) {
  if (!operand.sizes || operand.sizes->size() > rank) return true;
  if (!whole.sizes || whole.sizes->size() != rank) return false;
  return !std::equal(operand.sizes->rbegin(), operand.sizes->rend(), whole.sizes->rbegin(),
                     [](int64_t own, int64_t other) { return own == 1 || other != 1; });
}

class Finder {
 public:
  explicit Finder(const Graph& graph) : graph_(graph), values_(graph.values) {
    for (const Node& node : graph.nodes) {
      for (const std::string& output : node.outputs) producers_[output] = &node;
    }
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      if (roles_of(*node)) feeds_.insert(node->input(0));
      const bool passes_on = node->type == "Pad" || has_formula(*node, kMostRank);
      if (passes_on && feeds_.contains(node->outputs[0]))
        feeds_.insert(node->inputs.begin(), node->inputs.end());
    }
  }

  std::vector<Region> run() && {
    for (const Node& node : graph_.nodes) {
      size_t last = 0;
      for (const std::string& input : node.inputs) last = std::max(last, input.empty() ? 0 : lasts_[input]);
      if (start_convolution(node) || (!(last > 0 && join(regions_[last - 1], last, node)) && start_map(node)))
        last = regions_.size();
      for (const std::string& output : node.outputs) lasts_[output] = last;
    }
    for (Region& region : regions_) region.results = results_of(region);
    std::erase_if(regions_, [](const Region& region) { return region.results.empty(); });
    return std::move(regions_);
  }

 private:
  static constexpr size_t kMostRank = 5;

  bool has_formula(const Node& node, size_t rank) const {
    return formula_of(node, values_, rank, [](const std::string&) { return ""; }).has_value();
  }

  std::vector<std::string> results_of(const Region& region) const {
    std::map<std::string, int> uses;
    std::vector<std::string> results;
    const std::vector<Node> nodes = region.nodes();
    for (const Node& node : nodes) {
      for (const std::string& input : node.inputs) uses[input]++;
    }
    for (const Node& node : nodes) {
      if (uses[node.outputs[0]] < values_.at(node.outputs[0]).uses) results.push_back(node.outputs[0]);
    }
    std::ranges::stable_partition(results,
                                  [&](const std::string& name) { return !region.is_reduced.at(name); });
    return results;
  }

  bool start_convolution(const Node& node) {
    const std::optional<Roles> roles = roles_of(node);
    if (!roles) return false;
    const Value& weights = values_.at(roles->weights);
    const size_t rank = weights.sizes ? weights.sizes->size() : 0;
    const auto is_typed = [&](const std::string& input) {
      return input.empty() || values_.at(input).type != 0;
    };
    // The runtime turns a convolution between DequantizeLinear and QuantizeLinear into one of integers.
    const bool is_quantised =
        producers_.contains(roles->weights) && producers_[roles->weights]->type == "DequantizeLinear";
    if (rank < 3 || rank > kMostRank || !std::ranges::all_of(node.inputs, is_typed) || is_quantised)
      return false;
    Region& region = regions_.emplace_back(Region{
        .rank = rank, .convolution = node, .source = roles->src, .is_reduced = {{node.outputs[0], false}}});
    const Node* before = producers_.contains(roles->src) ? producers_[roles->src] : nullptr;
    const std::optional<Padding> padding =
        before != nullptr ? padding_of(*before, values_, rank) : std::nullopt;
    const bool pads_itself = std::ranges::any_of(node.list("pads"), [](int64_t side) { return side != 0; });
    if (padding && node.type == "Conv" && values_.at(roles->src).uses == 1 &&
        node.text("auto_pad", "NOTSET") == "NOTSET" && (padding->mode == CONVJIT_PAD_ZEROS || !pads_itself)) {
      region.pad = *before;
      region.source = before->inputs[0];
    }
    return true;
  }

  // Only work on a region's result that leads to a convolution is worth one, which keeps both channels-last.
  bool start_map(const Node& node) {
    if (node.outputs.empty() || !feeds_.contains(node.outputs[0])) return false;
    return std::ranges::any_of(node.inputs, [&](const std::string& source) {
      const size_t last = source.empty() ? 0 : lasts_[source];
      if (last == 0 || !regions_[last - 1].is_reduced.contains(source) ||
          regions_[last - 1].is_reduced[source])
        return false;
      Region region{.rank = regions_[last - 1].rank, .source = source, .is_reduced = {{source, false}}};
      if (!join(region, regions_.size() + 1, node)) return false;
      regions_.push_back(std::move(region));
      return true;
    });
  }

  bool can_read(const Region& region, size_t number, const std::string& name) {
    const Value& whole = values_.at(region.element());
    if (!region.is_reduced.contains(name))
      return lasts_[name] < number && values_.at(name).type == whole.type &&
             !outgrows(values_.at(name), whole, region.rank);
    return name == region.element() || keeps_rank(*producers_.at(name));
  }

  bool join(Region& region, size_t number, const Node& node) {
    const Value& whole = values_.at(region.element());
    bool readable = true;
    bool reads_own = false;
    bool reads_whole = false;
    bool reads_other = false;
    const auto formula = formula_of(node, values_, region.rank, [&](const std::string& name) {
      const bool is_own = region.is_reduced.contains(name);
      readable = readable && can_read(region, number, name);
      reads_own = reads_own || is_own;
      reads_whole = reads_whole || (is_own && !region.is_reduced[name]);
      reads_other = reads_other || !is_own;
      return "";
    });
    // The size of a function of reductions must follow from those alone.
    if (!formula || !readable || !reads_own || (!reads_whole && reads_other) || !is_float(whole))
      return false;
    if (values_.at(node.outputs[0]).uses == 0) return false;
    const auto reduces = [&](const Node& one) { return !reduced_axes(one, values_, region.rank).empty(); };
    Region grown = region;
    grown.after.push_back(node);
    grown.is_reduced[node.outputs[0]] = reduces(node) || !reads_whole;
    grown.results = results_of(grown);
    if (grown.after.size() > kMostNodes || grown.results.size() > kMostResults ||
        (reduces(node) && !reads_whole) || std::ranges::count_if(grown.after, reduces) > kMostReductions ||
        formula_of(grown, values_).tensors.size() > kMostTensors)
      return false;
    region = std::move(grown);
    return true;
  }

  const Graph& graph_;
  const Values& values_;
  std::map<std::string, const Node*> producers_;
  std::set<std::string> feeds_;          // the values from which pointwise work leads to a convolution
  std::map<std::string, size_t> lasts_;  // the last region that each value depends on, counted from 1
  std::vector<Region> regions_;
};

}  // namespace

std::vector<Node> Region::nodes() const {
  std::vector<Node> all;
  if (pad) all.push_back(*pad);
  if (convolution) all.push_back(*convolution);
  all.insert(all.end(), after.begin(), after.end());
  return all;
}

Formula formula_of(const Region& region, const Values& values) {
  Formula formula;
  std::map<std::string, std::string> names{{region.element(), "x"}};
  const auto name = [&](const std::string& value) {
    if (names.try_emplace(value, fmt::format("t{}", formula.tensors.size())).second)
      formula.tensors.push_back(value);
    return names[value];
  };
  for (const Node& node : region.after) {
    const std::string own = fmt::format("v{}", &node - region.after.data());
    formula.text += fmt::format("{}={};", own, formula_of(node, values, region.rank, name).value());
    names[node.outputs[0]] = own;
  }
  for (size_t i = 0; !region.after.empty() && i < region.results.size(); i++)
    formula.text += (i == 0 ? "" : ",") + names.at(region.results[i]);
  return formula;
}

std::vector<Region> find_regions(const Graph& graph) { return Finder(graph).run(); }

std::vector<Region> split(const Region& region, const Values& values) {
  std::vector<Region> parts;
  if (region.convolution) {
    parts.push_back({region.rank,
                     region.pad,
                     region.convolution,
                     {},
                     region.source,
                     {region.element()},
                     {{region.element(), false}}});
  }
  for (const Node& node : region.after) {
    const std::string& source = *std::ranges::find_if(
        node.inputs, [&](const std::string& name) { return region.is_reduced.contains(name); });
    const bool reduces = !reduced_axes(node, values, region.rank).empty();
    parts.push_back(
        {region.rank, {}, {}, {node}, source, node.outputs, {{source, false}, {node.outputs[0], reduces}}});
  }
  return parts;
}

}  // namespace convjit::onnx
