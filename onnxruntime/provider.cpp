#include "provider.h"

#include <fmt/format.h>

#include <algorithm>
#include <regex>
#include <span>

namespace convjit::onnx {
namespace {

std::vector<std::string> names_of(const std::vector<Ort::ConstValueInfo>& values) {
  std::vector<std::string> names;
  std::ranges::transform(values, std::back_inserter(names), &Ort::ConstValueInfo::GetName);
  return names;
}

// What ParallelFor reports cannot be passed on from inside a run, so it is kept.
struct Pool {
  OrtKernelContext* context;
  Ort::Status status{nullptr};
};

void run_on_pool(void* given, int64_t count, void (*task)(void*, int64_t), void* closure) {
  Pool& pool = *static_cast<Pool*>(given);
  std::pair work{task, closure};
  const auto one = [](void* shared, size_t index) {
    const auto& [function, argument] = *static_cast<decltype(work)*>(shared);
    function(argument, static_cast<int64_t>(index));
  };
  if (pool.status.IsOK())
    pool.status = Ort::Status(Ort::GetApi().KernelContext_ParallelFor(pool.context, one, count, 0, &work));
}

struct FusedNode : OrtNodeComputeInfo {
  FusedNode(const Ort::ConstNode& node, Fixed fixed, Constants constants, Settings settings)
      : OrtNodeComputeInfo{.ort_version_supported = ORT_API_VERSION},
        inputs(names_of(node.GetInputs())),
        outputs(names_of(node.GetOutputs())),
        layer(std::move(fixed), std::move(constants), std::move(settings)) {
    CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = self;
      return nullptr;
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      return status_of([&] { static_cast<FusedNode*>(self)->run(Ort::KernelContext(context)); });
    };
  }

  void run(const Ort::KernelContext& context) {
    Arrays arrays;
    for (size_t i = 0; i < inputs.size(); i++) arrays[inputs[i]] = array_of(context.GetInput(i));
    const auto allocate = [&](const std::string& name, const Sizes& sizes) {
      return context.GetOutput(std::ranges::find(outputs, name) - outputs.begin(), sizes)
          .GetTensorMutableRawData();
    };
    Pool pool{context.GetOrtKernelContext()};
    layer.run(arrays, allocate,
              {.struct_size = sizeof(convjit_queue), .parallel_for = run_on_pool, .pool = &pool});
    Ort::ThrowOnError(pool.status);
  }

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Layer layer;
};

// The numbers that the groups of `pattern` match in an option's value. They are none if it is not set.
Sizes read_option(const Ort::ConstSessionOptions& options, const char* name, const char* pattern,
                  const char* example) {
  const std::string key = fmt::format("ep.{}.{}", kProviderName, name);
  const std::string text = options.GetConfigEntryOrDefault(key.c_str(), "");
  std::smatch match;
  if (!text.empty() && !std::regex_match(text, match, std::regex(pattern)))
    throw Failure(CONVJIT_BAD_INPUT, fmt::format("{} is '{}', but must be like {}", key, text, example));
  Sizes numbers;
  for (size_t i = 1; i < match.size(); i++) numbers.push_back(std::stoll(match[i]));
  return numbers;
}

// Beyond 16, a bucket of sizes is at least twice as long as the one before, so each has one of these.
Sizes lengths_in(const Sizes& range) {
  if (range.empty()) return {};
  if (range[0] > range[1]) throw Failure(CONVJIT_BAD_INPUT, "ep.convjit.sizes must rise");
  Sizes lengths{range[1]};
  for (int64_t length = range[0]; length < range[1]; length += length <= 16 ? 1 : length - 1)
    lengths.push_back(length);
  return lengths;
}

class Provider : public OrtEp {
 public:
  Provider(const Ort::ConstSessionOptions& options, const OrtLogger* logger)
      : OrtEp{.ort_version_supported = ORT_API_VERSION}, logger_(logger) {
    settings_.lengths =
        lengths_in(read_option(options, "sizes", R"(([1-9]\d{0,8})\.\.([1-9]\d{0,8}))", "16..100000"));
    const Sizes threads = read_option(options, "threads", R"((\d{1,4}))", "4");
    const convjit_device_options wanted{
        .struct_size = sizeof wanted, .name = "cpu", .threads = threads.empty() ? 0 : threads[0]};
    convjit_device* device = nullptr;
    check(convjit_device_open(&wanted, &device));
    settings_.device.reset(device, convjit_device_destroy);
    if (read_option(options, "winograd", "([01])", "0 or 1") == Sizes{1})
      settings_.algorithm = CONVJIT_ALGORITHM_AUTO;

    GetName = [](const OrtEp*) noexcept { return kProviderName; };
    GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
      return status_of([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), support); });
    };
    Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** nodes, size_t count,
                 OrtNodeComputeInfo** made, OrtNode**) noexcept {
      return status_of([&] { static_cast<Provider*>(self)->compile({graphs, count}, nodes, made); });
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** made, size_t count) noexcept {
      for (OrtNodeComputeInfo* one : std::span(made, count)) delete static_cast<FusedNode*>(one);
    };
  }

 private:
  void claim(const Ort::ConstGraph& given, OrtEpGraphSupportInfo* support) {
    const Graph graph = read_graph(given);
    const std::vector<Ort::ConstNode> all = given.GetNodes();
    const OrtNodeFusionOptions options{.ort_version_supported = ORT_API_VERSION,
                                       .drop_constant_initializers = true};
    for (Region& region : find_regions(graph)) {
      std::vector<const OrtNode*> nodes;
      Values values{{"", {}}};
      std::string types;
      for (const Node& node : region.nodes()) {
        nodes.push_back(all[node.position]);
        types += " " + node.type;
        for (const std::string& name : node.inputs) values[name] = graph.values.at(name);
        values[node.outputs[0]] = graph.values.at(node.outputs[0]);
      }
      Ort::ThrowOnError(
          Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(), &options));
      const std::string result = region.results[0];
      ORT_CXX_LOG(logger_, ORT_LOGGING_LEVEL_INFO,
                  fmt::format("convjit fuses{} for {}", types, result).c_str());
      claimed_.erase(result);
      claimed_.emplace(result, Fixed{std::move(region), std::move(values)});
    }
  }

  // The results that only these regions read, and only as activations of their own rank.
  static std::set<std::string> private_results(std::span<const Fixed> all) {
    std::map<std::pair<std::string, size_t>, int> uses;
    for (const Fixed& fixed : all) {
      for (const Node& node : fixed.region.nodes()) {
        const bool is_first = roles_of(node) || node.type == "Pad";
        for (const std::string& name : std::span(node.inputs).first(is_first ? 1 : node.inputs.size()))
          uses[{name, fixed.region.rank}]++;
      }
    }
    std::set<std::string> found;
    for (const Fixed& fixed : all) {
      for (const std::string& name : fixed.region.results) {
        if (!fixed.region.is_reduced.at(name) &&
            uses[{name, fixed.region.rank}] == fixed.values.at(name).uses)
          found.insert(name);
      }
    }
    return found;
  }

  Fixed claimed_for(const Ort::ConstNode& node) const {
    const std::vector<std::string> outputs = names_of(node.GetOutputs());
    for (const std::string& name : outputs) {
      const auto found = claimed_.find(name);
      if (found != claimed_.end() && std::ranges::is_permutation(found->second.region.results, outputs))
        return found->second;
    }
    throw Failure(CONVJIT_INTERNAL_ERROR,
                  fmt::format("the fused node {} is none of convjit's regions", node.GetName()));
  }

  void compile(std::span<const OrtGraph*> graphs, const OrtNode** nodes, OrtNodeComputeInfo** made) {
    std::vector<Fixed> all;
    for (size_t i = 0; i < graphs.size(); i++) all.push_back(claimed_for(Ort::ConstNode(nodes[i])));
    const std::set<std::string> last = private_results(all);
    std::vector<std::unique_ptr<FusedNode>> fused;
    for (size_t i = 0; i < graphs.size(); i++) {
      for (const auto& [name, value] : all[i].values) {
        if (last.contains(name)) all[i].channels_last.insert(name);
      }
      fused.push_back(std::make_unique<FusedNode>(Ort::ConstNode(nodes[i]), std::move(all[i]),
                                                  read_constants(Ort::ConstGraph(graphs[i])), settings_));
    }
    in_parallel(fused.size(), [&](size_t i) { fused[i]->layer.prepare(); });
    for (size_t i = 0; i < fused.size(); i++) made[i] = fused[i].release();
  }

  Ort::Logger logger_;
  Settings settings_;
  std::map<std::string, Fixed> claimed_;  // by their first results
};

}  // namespace

OrtEp* create_provider(const Ort::ConstSessionOptions& options, const OrtLogger* logger) {
  return new Provider(options, logger);
}

void destroy_provider(OrtEp* provider) { delete static_cast<Provider*>(provider); }

OrtStatus* status_of(const std::function<void()>& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Failure& failure) {
    return Ort::GetApi().CreateStatus(failure.status == CONVJIT_BAD_INPUT ? ORT_INVALID_ARGUMENT : ORT_FAIL,
                                      failure.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace convjit::onnx
