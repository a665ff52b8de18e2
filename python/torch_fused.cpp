#include "torch_fused.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <unordered_map>

#include "torch_python.h"
#include "torch_run.h"

namespace convjit::pytorch {
namespace {

constexpr size_t kCapacity = 1 << 13;

// It names tensors by their places among x's segments, the weight, the bias, the operands and the results.
struct FusedPlan {
  Convolution convolution;
  std::array<int, 4> slots;  // of src, weights, bias and dst; -1 for none
  std::vector<int> operands, results, segments;
  nb::object pack;  // None, or a function from the weight to the tensor that is read in its place
};

struct Allocation {
  int32_t type = 0;
  Sizes sizes, strides;
};

struct Entry {
  FusedPlan plan;
  std::vector<Allocation> allocations;  // the results, and last the workspace
};

// The GIL guards it. It is never destroyed, since no driver may be called at exit.
auto& entries() {
  static auto* const instance = new std::unordered_map<std::string, std::shared_ptr<const Entry>>;
  return *instance;
}

TensorFacts facts_of_object(nb::handle tensor) {
  if (tensor.is_none()) return {};
  const AtTensor borrowed = borrow_tensor(tensor);
  std::optional<TensorFacts> facts = describe(&borrowed);
  if (!facts) throw nb::type_error("convjit's operators take only tensors with memory of their own");
  facts->handle = nullptr;
  return *facts;
}

// One alignment serves all of a plan's tensors, so a vector in a flat buffer would slow the rest.
nb::object aligned(nb::handle tensor) {
  return misalignment(facts_of_object(tensor)) == 0 ? nb::borrow(tensor) : tensor.attr("clone")();
}

std::string key_of(std::string key, size_t segments, std::span<const TensorFacts> tensors) {
  const auto add = [&](std::span<const int64_t> values) {
    key.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  };
  add(std::array<int64_t, 4>{0, static_cast<int64_t>(segments), tensors[0].device_type,
                             setting_of(tensors[0])});
  for (const TensorFacts& tensor : tensors) {
    add(std::array<int64_t, 4>{tensor.type, tensor.device_index, misalignment(tensor),
                               std::ssize(tensor.sizes)});
    add(tensor.sizes);
    add(tensor.strides);
  }
  return key;
}

// Nothing if the allocator fails.
std::optional<nb::list> allocate_all(const Entry& entry, const TensorFacts& like) {
  nb::list made;
  for (const auto& [type, sizes, strides] : entry.allocations) {
    OwnedTensor tensor;
    allocate(tensor, like, type, sizes, strides.data());
    if (tensor.get() == nullptr) return std::nullopt;
    made.append(to_python(tensor.get()));
  }
  return made;
}

void launch_plan(const FusedPlan& plan, std::span<const TensorFacts> tensors) {
  const auto at = [&](int slot) { return slot < 0 ? nullptr : tensors[slot].data; };
  const auto all_at = [&]<class Address>(const std::vector<int>& slots, std::vector<Address> addresses) {
    for (const int slot : slots) addresses.emplace_back(at(slot));
    return addresses;
  };
  const auto operands = all_at(plan.operands, std::vector<const void*>());
  const auto results = all_at(plan.results, std::vector<void*>());
  const auto segments = all_at(plan.segments, std::vector<TensorAddress>());
  const nb::gil_scoped_release unlocked;
  const Arguments arguments{.src = at(plan.slots[0]),
                            .weights = at(plan.slots[1]),
                            .bias = at(plan.slots[2]),
                            .dst = at(plan.slots[3]),
                            .workspace = workspace_in(tensors.back().data),
                            .operands = operands,
                            .results = results,
                            .segments = segments};
  if (!launch_beside(tensors[0], plan.convolution, arguments))
    throw Error(Error::Kind::Device, "PyTorch did not name its current stream");
}

// `planner` takes the same arguments. It returns a FusedPlan and this call's allocations, and so raises
// PyTorch's own error where memory has run out.
nb::list run_fused(nb::handle planner, const std::string& fusion, nb::handle x, nb::handle weight,
                   nb::handle given_bias, nb::handle given_operands) {
  const nb::object bias = aligned(given_bias);
  nb::list operands;
  for (const nb::handle operand : given_operands) operands.append(aligned(operand));
  std::vector<TensorFacts> tensors;
  for (const nb::handle segment : x) tensors.push_back(facts_of_object(segment));
  const size_t segments = tensors.size();
  tensors.insert(tensors.end(), {facts_of_object(weight), facts_of_object(bias)});
  for (const nb::handle operand : operands) tensors.push_back(facts_of_object(operand));

  std::string key = key_of(fusion, segments, tensors);
  const auto found = entries().find(key);
  std::shared_ptr<const Entry> entry = found != entries().end() ? found->second : nullptr;
  std::optional<nb::list> made = entry ? allocate_all(*entry, tensors[0]) : std::nullopt;
  if (!made) {
    const nb::object planned = planner(fusion, x, weight, bias, operands);
    made = nb::cast<nb::list>(planned[1]);
    Entry fresh{nb::cast<FusedPlan>(planned[0])};
    for (const nb::handle tensor : *made) {
      const TensorFacts facts = facts_of_object(tensor);
      fresh.allocations.push_back({facts.type,
                                   {facts.sizes.begin(), facts.sizes.end()},
                                   {facts.strides.begin(), facts.strides.end()}});
    }
    // Python keeps the recent convolutions, so an entry is cheap to make again.
    if (entries().size() >= kCapacity) entries().clear();
    entry = entries()[std::move(key)] = std::make_shared<const Entry>(std::move(fresh));
  }
  const nb::object packed = entry->plan.pack.is_none() ? nb::object() : entry->plan.pack(weight);
  if (packed.is_valid()) tensors[segments] = facts_of_object(packed);
  for (const nb::handle tensor : *made) tensors.push_back(facts_of_object(tensor));
  launch_plan(entry->plan, tensors);
  // The allocator reuses the workspace only for later work on the same stream.
  nb::del((*made)[made->size() - 1]);
  return *made;
}

}  // namespace

void bind_fused(nb::module_& module) {
  using Slots = std::vector<int>;
  nb::class_<FusedPlan>(module, "FusedPlan")
      .def(nb::init<Convolution, std::array<int, 4>, Slots, Slots, Slots, nb::object>(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("run_fused", run_fused, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("forget_fused_plans", [] { entries().clear(); });
}

}  // namespace convjit::pytorch
