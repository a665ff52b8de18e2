#include "torch_plans.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "launch.h"
#include "torch_choice.h"
#include "torch_python.h"

namespace convjit::pytorch {
namespace {

using Sizes = std::vector<int64_t>;

constexpr uintptr_t kVectorAlignment = 16, kWorkspaceAlignment = 256;
constexpr size_t kCapacity = 1 << 14;

// A plan names tensors by their slots: the call's three, then the three results.
constexpr int kGiven = 3, kSlots = 6;

// A new tensor for a slot. In a slot of the call's, it is a copy that replaces what was given.
struct Buffer {
  int slot;
  Sizes sizes, strides;
};

struct Step {
  Convolution convolution;
  std::array<int, 4> slots;  // of src, weights, bias and dst; -1 for none
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;  // they use one workspace in turn; with none, the results are zeros
};

// All that a plan depends on.
using Key = Sizes;

struct KeyHash {
  size_t operator()(const Key& key) const {
    const auto bytes = std::as_bytes(std::span(key));
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
};

struct Cache {
  std::mutex mutex;
  std::unordered_map<Key, std::shared_ptr<const Plan>, KeyHash> plans;  // null where convjit declines
  std::array<std::atomic<int64_t>, 2> served = {};                      // forward and backward calls
};

Cache& cache() {
  static Cache* const instance = new Cache;  // no driver may be called at exit
  return *instance;
}

// While it is set, it sees each of this thread's calls, and answers in place of the planner and the cache.
thread_local nb::handle watcher;

using Given = std::array<TensorFacts, kGiven>;

bool allows_tf32() {
  const nb::gil_scoped_acquire locked;
  return python_hooks.allows_tf32().is(nb::bool_(true));
}

Key key_of(const Call& call, const Given& given, Route route) {
  const Library& torch = library();
  const Geometry& geometry = call.geometry;
  const bool on_gpu = given[0].device_type == torch.cuda;
  const Mask wanted = call.wanted.value_or(Mask{});
  Key key;
  key.reserve(96);
  const auto add = [&](std::span<const int64_t> values) {
    key.push_back(std::ssize(values));
    key.insert(key.end(), values.begin(), values.end());
  };
  add(std::array<int64_t, 7>{static_cast<int64_t>(route), geometry.transposed, geometry.groups,
                             call.wanted.has_value(), wanted[0], wanted[1], wanted[2]});
  // PyTorch's settings. The library that it would have called decides the results' strides.
  add(std::array<int64_t, 2>{
      (on_gpu ? torch.cudnn_enabled : torch.mkldnn_enabled)(torch.context()),
      on_gpu ? given[0].type == torch.float32 && allows_tf32() : torch.thread_count()});
  for (const Sizes* list :
       {&geometry.stride, &geometry.padding, &geometry.dilation, &geometry.output_padding})
    add(*list);
  for (const TensorFacts& tensor : given) {
    const auto misalignment =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data) % kVectorAlignment);
    add(std::array<int64_t, 4>{tensor.type, tensor.device_type, tensor.device_index, misalignment});
    add(tensor.sizes);
    add(tensor.strides);
  }
  return key;
}

// Between two compiled graphs, torch.compile would try to trace the planner.
class UnseenByCompiler {
 public:
  UnseenByCompiler() : previous_(python_hooks.set_frame_hook(nb::none())) {}
  ~UnseenByCompiler() { Py_XDECREF(PyObject_CallOneArg(python_hooks.set_frame_hook.ptr(), previous_.ptr())); }
  UnseenByCompiler(const UnseenByCompiler&) = delete;
  UnseenByCompiler& operator=(const UnseenByCompiler&) = delete;

 private:
  nb::object previous_;
};

// Nothing if the user interrupted it. PyTorch would turn that exception into a RuntimeError, so it is raised
// again once the call has returned.
std::optional<std::shared_ptr<const Plan>> ask_python(nb::handle planner, const Call& call, Route route) {
  const nb::gil_scoped_acquire locked;
  try {
    const UnseenByCompiler unseen;
    const Geometry& g = call.geometry;
    const nb::object plan =
        planner(nb::make_tuple(to_python(call.input), to_python(call.weight), to_python(call.third)),
                nb::make_tuple(g.stride, g.padding, g.dilation, g.transposed, g.output_padding, g.groups),
                call.wanted, route);
    return plan.is_none() ? nullptr : std::make_shared<const Plan>(nb::cast<const Plan&>(plan));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_KeyboardInterrupt)) throw std::runtime_error(error.what());
    PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), PyExc_KeyboardInterrupt);
    return {};
  }
}

std::shared_ptr<const Plan> plan_of(const Call& call, const Given& given, Route route) {
  if (watcher.is_valid()) return ask_python(watcher, call, route).value_or(nullptr);
  Key key = key_of(call, given, route);
  {
    const std::lock_guard lock(cache().mutex);
    if (const auto found = cache().plans.find(key); found != cache().plans.end()) return found->second;
  }
  const auto plan = ask_python(python_hooks.plan, call, route);
  if (!plan) return nullptr;
  const std::lock_guard lock(cache().mutex);
  // Python keeps the recent convolutions, so an entry is cheap to make again.
  if (cache().plans.size() >= kCapacity) cache().plans.clear();
  return cache().plans[std::move(key)] = *plan;
}

// From PyTorch's allocator, on the device of `like`. Returns its address, or null.
void* allocate(OwnedTensor& tensor, const TensorFacts& like, int32_t type, std::span<const int64_t> sizes,
               const int64_t* strides) {
  AtTensor* handle = nullptr;
  void* data = nullptr;
  if (library().empty_strided(std::ssize(sizes), sizes.data(), strides, type, like.device_type,
                              like.device_index, &handle) == 0) {
    tensor = OwnedTensor(handle);
    library().data(handle, &data);
  }
  return data;
}

// Copies and the workspace may be freed while the kernels run: the allocator reuses their memory only for
// later work on the same stream.
std::optional<Results> run(const Plan& plan, const Given& given) {
  const Library& torch = library();
  const TensorFacts& input = given[0];
  std::array<OwnedTensor, kSlots> made;
  std::array<void*, kSlots> addresses = {given[0].data, given[1].data, given[2].data};
  for (const auto& [slot, sizes, strides] : plan.buffers) {
    addresses[slot] = allocate(made[slot], input, input.type, sizes, strides.data());
    if (addresses[slot] == nullptr) return {};
    if (slot < kGiven && torch.copy(made[slot].get(), given[slot].handle, 0) != 0) return {};
    if (plan.steps.empty() && torch.zero(made[slot].get()) != 0) return {};
  }

  OwnedTensor scratch;
  void* workspace = nullptr;
  size_t needed = 0;
  for (const Step& step : plan.steps) needed = std::max(needed, step.convolution.workspace_bytes());
  if (needed > 0) {
    size_t room = needed + kWorkspaceAlignment;
    const int64_t size = static_cast<int64_t>(room), stride = 1;
    workspace = allocate(scratch, input, torch.uint8, {&size, 1}, &stride);
    if (workspace == nullptr) return {};
    std::align(kWorkspaceAlignment, needed, workspace, room);
  }

  const bool on_gpu = input.device_type == torch.cuda;
  void* stream = nullptr;
  if (on_gpu && torch.current_stream(input.device_index, &stream) != 0) return {};
  for (const auto& [convolution, slots] : plan.steps) {
    const auto at = [&](int slot) { return slot < 0 ? nullptr : addresses[slot]; };
    const Arguments arguments{at(slots[0]), at(slots[1]), at(slots[2]), at(slots[3]), workspace};
    if (on_gpu) {
      launch(convolution, arguments, stream);
    } else {
      launch_on_torch_threads(convolution, arguments);
    }
  }
  return Results{std::move(made[kGiven]), std::move(made[kGiven + 1]), std::move(made[kGiven + 2])};
}

}  // namespace

std::optional<Results> serve(const Call& call) {
  const auto input = facts_of(call.input), weight = facts_of(call.weight);
  if (!input || !weight) return {};
  const bool backward = call.wanted.has_value();
  const Route route = route_of(input->sizes, weight->sizes, backward);
  if (route == Route::PyTorch && !watcher.is_valid()) return {};
  // torch.jit.trace does not record this operator, but the one that PyTorch's kernel calls.
  if (library().jit_trace != nullptr && library().jit_trace() != nullptr) return {};
  const auto third = call.third != nullptr ? facts_of(call.third) : TensorFacts{};
  if (!third) return {};
  const Given given{*input, *weight, *third};
  const auto plan = plan_of(call, given, route);
  auto results = plan ? run(*plan, given) : std::nullopt;
  if (!results) return {};
  ++cache().served[backward ? 1 : 0];
  // A step may write a result that nobody asked for.
  for (size_t i = 0; backward && i < results->size(); ++i) {
    if (!(*call.wanted)[i]) (*results)[i] = OwnedTensor();
  }
  return results;
}

void bind_plans(nb::module_& module) {
  const auto unlock = [] { cache().mutex.unlock(); };
  pthread_atfork([] { cache().mutex.lock(); }, unlock, unlock);
  nb::class_<Buffer>(module, "Buffer").def(nb::init<int, Sizes, Sizes>());
  nb::class_<Step>(module, "Step").def(nb::init<Convolution, std::array<int, 4>>());
  nb::class_<Plan>(module, "Plan").def(nb::init<std::vector<Buffer>, std::vector<Step>>());
  module.def("call_watched", [](nb::handle planner, nb::handle function) {
    const nb::handle outer = std::exchange(watcher, planner);
    PyObject* const result = PyObject_CallNoArgs(function.ptr());
    watcher = outer;
    if (result == nullptr) throw nb::python_error();
    Py_DECREF(result);
  });
  module.def("forget_plans", [] {
    const std::lock_guard lock(cache().mutex);
    cache().plans.clear();
  });
  module.def("served", [] { return nb::make_tuple(cache().served[0].load(), cache().served[1].load()); });
}

}  // namespace convjit::pytorch
