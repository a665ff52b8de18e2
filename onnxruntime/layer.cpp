#include "layer.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

namespace convjit::onnx {
namespace {

constexpr size_t kAlignment = 256;  // of a workspace
constexpr size_t kMostKnown = 64;

// At least `bytes` of `memory`, which grows as needed.
void* aligned(std::vector<std::byte>& memory, size_t bytes) {
  if (memory.size() < bytes + kAlignment) memory = std::vector<std::byte>(bytes + kAlignment);
  void* start = memory.data();
  size_t room = memory.size();
  return std::align(kAlignment, bytes, start, room);
}

void run_in_turn(void* /*pool*/, int64_t count, void (*task)(void*, int64_t), void* closure) {
  for (int64_t i = 0; i < count; i++) task(closure, i);
}

Sizes sizes_in(const convjit_tensor& tensor) { return {tensor.sizes, tensor.sizes + tensor.rank}; }

bool is_open(const Value& value) { return !value.sizes || std::ranges::count(*value.sizes, kUnknown) > 0; }

}  // namespace

void in_parallel(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers(
      std::min<size_t>(count, std::max(1U, std::thread::hardware_concurrency())));
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (size_t number = next++; number < count; number = next++) work(number);
    });
  }
  for (std::future<void>& worker : workers) worker.get();
}

// They are as the model has them until the first convolution has chosen their format.
struct Layer::Weights {
  std::mutex mutex;
  std::vector<std::byte> memory;
  const void* packed = nullptr;
  std::string tag;
};

Layer::Layer(Fixed fixed, Constants constants, Settings settings)
    : fixed_(std::move(fixed)), settings_(std::move(settings)), storage_(std::move(constants)) {
  for (const auto& [name, bytes] : storage_)
    constants_[name] = {fixed_.values.at(name).sizes.value(), bytes.data()};
  const std::string& weights = fixed_.roles.weights;
  const std::vector<std::string>& tensors = fixed_.formula.tensors;
  const bool is_shared = weights == fixed_.region.source || std::ranges::count(tensors, weights) > 0;
  if (storage_.contains(weights)) {
    weights_ = std::make_shared<Weights>();
    weights_->memory = is_shared ? storage_[weights] : std::move(storage_[weights]);
  }
  // Winograd needs a stored result, and a region that is split must keep the format of its weights.
  if (fixed_.region.is_reduced.at(fixed_.region.results[0])) settings_.algorithm = CONVJIT_ALGORITHM_DIRECT;
  is_static_ = !is_open(fixed_.values.at(fixed_.region.source));
}

void Layer::prepare() {
  std::map<std::string, Sizes> stated;
  for (const Node& node : fixed_.region.nodes()) {
    for (const std::string& name : node.inputs) {
      if (name.empty() || (fixed_.region.is_reduced.contains(name) && name != fixed_.region.source)) continue;
      Sizes& sizes = stated[name] = fixed_.values.at(name).sizes.value_or(Sizes{1, kUnknown});
      if (!sizes.empty() && sizes[0] == kUnknown) sizes[0] = 1;
      if (std::ranges::count(sizes, kUnknown) > 0) return;
    }
  }
  Call call(fixed_, [&](const std::string& name) -> const Sizes& { return stated.at(name); });
  if (!call.outgrown) convolution_for(call);
}

void Layer::prepare_lengths(const convjit_convolution* convolution, const Sizes& src) const {
  const Sizes stated = fixed_.values.at(fixed_.region.source).sizes.value_or(Sizes(src.size(), kUnknown));
  in_parallel(settings_.lengths.size(), [&](size_t number) {
    Sizes sizes = src;
    for (size_t axis = 2; axis < std::min(sizes.size(), stated.size()); axis++)
      sizes[axis] = stated[axis] == kUnknown && src[axis] > 1 ? settings_.lengths[number] : src[axis];
    // A size that the layer cannot have needs no kernel, and a run reports any other failure.
    convjit_convolution* resized = nullptr;
    if (sizes != src) convjit_convolution_resized(convolution, sizes.data(), &resized);
    convjit_convolution_destroy(resized);
  });
}

const Array& Layer::find(const Arrays& inputs, const std::string& name) const {
  const auto found = constants_.find(name);
  return found != constants_.end() ? found->second : inputs.at(name);
}

Layer::Convolution Layer::create(convjit_description& description) {
  const convjit_tensor given = description.weights;
  if (weights_) description.weights.tag = "any";
  description.algorithm = weights_ ? settings_.algorithm : CONVJIT_ALGORITHM_DIRECT;
  const convjit_options options{.struct_size = sizeof options, .exact_sizes = is_static_ ? 1 : 0};
  convjit_convolution* made = nullptr;
  check(convjit_convolution_create(settings_.device.get(), &description, &options, &made));
  Convolution convolution(made, convjit_convolution_destroy);
  if (!weights_) return convolution;
  const std::lock_guard lock(weights_->mutex);
  convjit_tensor chosen{};
  check(convjit_convolution_query(made, nullptr, &chosen, nullptr, nullptr));
  if (weights_->packed != nullptr) {
    if (weights_->tag != chosen.tag)
      throw Failure(CONVJIT_INTERNAL_ERROR, "a layer has two formats of weights");
    return convolution;
  }
  size_t bytes = 0;
  convjit_reorder* reorder = nullptr;
  check(convjit_tensor_bytes(&chosen, &bytes));
  check(convjit_reorder_create(settings_.device.get(), &given, &chosen, 1, &reorder));
  const std::unique_ptr<convjit_reorder, void (*)(convjit_reorder*)> owner(reorder, convjit_reorder_destroy);
  std::vector<std::byte> memory;
  void* packed = aligned(memory, bytes);
  const convjit_queue queue{.struct_size = sizeof queue, .parallel_for = run_in_turn};
  check(convjit_reorder_run(reorder, weights_->memory.data(), packed, &queue));
  weights_->memory = std::move(memory);
  weights_->packed = packed;
  weights_->tag = chosen.tag;
  return convolution;
}

Layer::Convolution Layer::convolution_for(Call& call) {
  Sizes key = call.key();
  Sizes src = sizes_in(call.description.src);
  const std::lock_guard lock(mutex_);
  const auto found = known_.find(key);
  if (found == known_.end()) {
    if (known_.size() >= kMostKnown) known_.clear();
    Convolution made = create(call.description);
    prepare_lengths(made.get(), src);
    return known_.emplace(std::move(key), Known{std::move(src), std::move(made)}).first->second.convolution;
  }
  if (Known& known = found->second; known.src != src) {
    convjit_convolution* resized = nullptr;
    check(convjit_convolution_resized(known.convolution.get(), src.data(), &resized));
    known = {std::move(src), Convolution(resized, convjit_convolution_destroy)};
  }
  return found->second.convolution;
}

void Layer::launch(const Call& call, const convjit_convolution* convolution, const Arrays& inputs,
                   const Allocate& allocate, const convjit_queue& queue) const {
  const Region& region = fixed_.region;
  const Roles& roles = fixed_.roles;
  const auto data = [&](const std::string& name) { return name.empty() ? nullptr : find(inputs, name).data; };
  convjit_arguments arguments{.struct_size = sizeof arguments,
                              .src = data(region.source),
                              .weights = weights_ ? weights_->packed : data(roles.weights),
                              .bias = data(roles.bias),
                              .src_scale = data(roles.src_scale),
                              .weights_scale = data(roles.weights_scale),
                              .dst_scale = data(roles.dst_scale),
                              .src_zero_point = data(roles.src_zero_point),
                              .weights_zero_point = data(roles.weights_zero_point),
                              .dst_zero_point = data(roles.dst_zero_point)};
  // QLinearConv adds its bias before the scales, and convjit after them.
  std::vector<float> bias(
      arguments.src_scale != nullptr && arguments.bias != nullptr ? call.description.bias.sizes[0] : 0);
  for (size_t i = 0; i < bias.size(); i++) {
    const float scale =
        static_cast<const float*>(arguments.weights_scale)[i * call.description.weights_scale.per_channel];
    bias[i] = static_cast<float>(static_cast<const int32_t*>(arguments.bias)[i]) * scale *
              *static_cast<const float*>(arguments.src_scale);
  }
  if (!bias.empty()) arguments.bias = bias.data();

  std::vector<const void*> operands;
  std::ranges::transform(fixed_.formula.tensors, std::back_inserter(operands), data);
  std::vector<void*> results;
  for (const std::string& name : region.results) {
    if (&name == region.results.data() && !region.is_reduced.at(name)) {
      arguments.dst = allocate(name, sizes_in(call.description.dst));
      continue;
    }
    convjit_tensor result{};
    check(convjit_convolution_result(convolution, results.size(), &result));
    Sizes sizes = sizes_in(result);
    const auto node = std::ranges::find(region.after, std::vector{name}, &Node::outputs);
    const Sizes dropped = node == region.after.end() || keeps_rank(*node)
                              ? Sizes()
                              : reduced_axes(*node, fixed_.values, region.rank);
    for (auto axis = dropped.rbegin(); axis != dropped.rend(); ++axis) sizes.erase(sizes.begin() + *axis);
    results.push_back(allocate(name, sizes));
  }
  arguments.operands = operands.data();
  arguments.operand_count = operands.size();
  arguments.results = results.data();
  arguments.result_count = results.size();

  thread_local std::vector<std::byte> workspace;
  check(convjit_convolution_query(convolution, nullptr, nullptr, nullptr, &arguments.workspace_bytes));
  arguments.workspace = aligned(workspace, arguments.workspace_bytes);
  check(convjit_convolution_run(convolution, &arguments, &queue));
}

// The values between the parts have no more bytes to an element than f32.
void Layer::run_split(const Arrays& inputs, const Allocate& allocate, const convjit_queue& queue) {
  std::unique_lock lock(mutex_);
  if (parts_.empty()) {
    for (Region& region : split(fixed_.region, fixed_.values)) {
      Layer& part = *parts_.emplace_back(std::make_unique<Layer>(
          Fixed{std::move(region), fixed_.values, fixed_.channels_last}, Constants{}, settings_));
      part.constants_ = constants_;
      part.weights_ = part.fixed_.region.convolution ? weights_ : nullptr;
      part.is_static_ = is_static_ && part.weights_;
    }
  }
  lock.unlock();
  Arrays known = inputs;
  std::vector<std::vector<float>> between;
  const auto keep = [&](const std::string& name, const Sizes& sizes) {
    const bool is_result = std::ranges::count(fixed_.region.results, name) > 0;
    void* memory = is_result ? allocate(name, sizes) : between.emplace_back(elements_of(sizes)).data();
    known[name] = {sizes, memory};
    return memory;
  };
  for (const std::unique_ptr<Layer>& part : parts_) part->run(known, keep, queue);
}

std::shared_ptr<const Layer::Prepared> Layer::prepared_for(const Arrays& inputs) {
  const auto sizes = [](const Arrays::value_type& input) -> const Sizes& { return input.second.sizes; };
  std::unique_lock lock(mutex_);
  if (latest_ && std::ranges::equal(inputs, latest_->inputs, {}, sizes)) return latest_;
  lock.unlock();
  const auto made = std::make_shared<Prepared>(
      fixed_, [&](const std::string& name) -> const Sizes& { return find(inputs, name).sizes; });
  std::ranges::transform(inputs, std::back_inserter(made->inputs), sizes);
  const Region& region = fixed_.region;
  if (!made->call.outgrown || (!region.convolution && region.after.size() <= 1))
    made->convolution = convolution_for(made->call);
  lock.lock();
  return latest_ = made;
}

void Layer::run(const Arrays& inputs, const Allocate& allocate, const convjit_queue& queue) {
  const std::shared_ptr<const Prepared> prepared = prepared_for(inputs);
  if (!prepared->convolution) return run_split(inputs, allocate, queue);
  launch(prepared->call, prepared->convolution.get(), inputs, allocate, queue);
}

}  // namespace convjit::onnx
