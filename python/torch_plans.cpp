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

#include "torch_choice.h"
#include "torch_python.h"
#include "torch_run.h"

namespace convjit::pytorch {
namespace {

constexpr size_t kCapacity = 1 << 14;

// All that a plan depends on.
using Key = Sizes;

struct KeyHash {
  size_t operator()(const Key& key) const {
    const auto bytes = std::as_bytes(std::span(key));
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
};

using Plans = std::unordered_map<Key, std::shared_ptr<const Plan>, KeyHash>;

struct Cache {
  std::mutex mutex;
  Plans plans;                                      // null where convjit declines
  Plans layers;                                     // one plan of each layer, which is resized for the others
  std::array<std::atomic<int64_t>, 2> served = {};  // forward and backward calls
};

Cache& cache() {
  static Cache* const instance = new Cache;  // no driver may be called at exit
  return *instance;
}

// While it is set, it sees each of this thread's calls, and answers in place of the planner and the cache.
thread_local nb::handle watcher;

// A layer's key has, in place of a dense activation's sizes and strides, its order, its channels and which of
// its sizes are 1.
enum class KeyOf : uint8_t { Call, Layer };

std::optional<bool> is_channels_last(const TensorFacts& tensor) {
  for (const bool last : {true, false}) {
    if (tensor.sizes.size() > 2 && std::ranges::equal(tensor.strides, dense_strides(tensor.sizes, last)))
      return last;
  }
  return std::nullopt;
}

Key key_of(const Call& call, const Given& given, Route route, KeyOf kind) {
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
  add(std::array<int64_t, 2>{(on_gpu ? torch.cudnn_enabled : torch.mkldnn_enabled)(torch.context()),
                             setting_of(given[0])});
  for (const Sizes* list :
       {&geometry.stride, &geometry.padding, &geometry.dilation, &geometry.output_padding})
    add(*list);
  for (const TensorFacts& tensor : given) {
    add(std::array<int64_t, 4>{tensor.type, tensor.device_type, tensor.device_index, misalignment(tensor)});
    const bool is_activation = &tensor == &given[0] || (&tensor == &given[2] && call.wanted);
    if (const auto last = kind == KeyOf::Layer && is_activation ? is_channels_last(tensor) : std::nullopt) {
      key.insert(key.end(), {-std::ssize(tensor.sizes), *last, tensor.sizes[1]});
      for (const int64_t size : tensor.sizes) key.push_back(std::min<int64_t>(size, 2));
    } else {
      add(tensor.sizes);
      add(tensor.strides);
    }
  }
  return key;
}

// Between two compiled graphs, torch.compile would try to trace the planner.
class UnseenByCompiler {
 public:
  UnseenByCompiler() : previous_(python_hooks.set_frame_hook(nb::none())) {}
  ~UnseenByCompiler() {
    Py_XDECREF(PyObject_CallFunctionObjArgs(python_hooks.set_frame_hook.ptr(), previous_.ptr(), nullptr));
  }
  UnseenByCompiler(const UnseenByCompiler&) = delete;
  UnseenByCompiler& operator=(const UnseenByCompiler&) = delete;

 private:
  nb::object previous_;
};

// Nothing if the user interrupted it. PyTorch would turn that exception into a RuntimeError, so it is raised
// again once the call has returned.
template <class Ask>
auto ask_python(const Call& call, Handle third, Ask ask)
    -> std::optional<std::invoke_result_t<Ask, nb::tuple, nb::tuple>> {
  const nb::gil_scoped_acquire locked;
  try {
    const UnseenByCompiler unseen;
    const Geometry& g = call.geometry;
    return ask(nb::make_tuple(to_python(call.input), to_python(call.weight), to_python(third)),
               nb::make_tuple(g.stride, g.padding, g.dilation, g.transposed, g.output_padding, g.groups));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_KeyboardInterrupt)) throw std::runtime_error(error.what());
    PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), PyExc_KeyboardInterrupt);
    return {};
  }
}

std::optional<std::shared_ptr<const Plan>> ask_planner(nb::handle planner, const Call& call, Route route) {
  return ask_python(call, call.third, [&](nb::handle tensors, nb::handle geometry) {
    const nb::object plan = planner(tensors, geometry, call.wanted, route);
    return plan.is_none() ? nullptr : std::make_shared<const Plan>(nb::cast<const Plan&>(plan));
  });
}

std::optional<std::shared_ptr<const Plan>> find(const Plans& plans, const Key& key) {
  const std::lock_guard lock(cache().mutex);
  const auto found = plans.find(key);
  return found != plans.end() ? std::optional(found->second) : std::nullopt;
}

void keep(Plans& plans, Key key, const std::shared_ptr<const Plan>& plan) {
  const std::lock_guard lock(cache().mutex);
  // Python keeps the recent convolutions, so an entry is cheap to make again.
  if (plans.size() >= kCapacity) plans.clear();
  plans[std::move(key)] = plan;
}

// Nothing if the user interrupted it.
std::optional<std::shared_ptr<const Plan>> make_plan(const Call& call, const Given& given, Route route) {
  const auto last =
      ask_python(call, call.wanted ? nullptr : call.third, [](nb::handle tensors, nb::handle geometry) {
        return nb::cast<std::optional<bool>>(python_hooks.order_of_results(tensors, geometry));
      });
  if (!last) return std::nullopt;
  if (!*last) return ask_planner(python_hooks.plan, call, route);
  Key layer = key_of(call, given, route, KeyOf::Layer);
  layer.push_back(**last);
  if (const auto relative = find(cache().layers, layer)) {
    if (std::optional<Plan> plan = resized(**relative, given))
      return std::make_shared<const Plan>(std::move(*plan));
  }
  const auto plan = ask_planner(python_hooks.plan, call, route);
  if (plan && *plan) keep(cache().layers, std::move(layer), *plan);
  return plan;
}

std::shared_ptr<const Plan> plan_of(const Call& call, const Given& given, Route route) {
  if (watcher.is_valid()) return ask_planner(watcher, call, route).value_or(nullptr);
  Key key = key_of(call, given, route, KeyOf::Call);
  if (const auto known = find(cache().plans, key)) return *known;
  const auto plan = make_plan(call, given, route);
  if (plan) keep(cache().plans, std::move(key), *plan);
  return plan.value_or(nullptr);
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
  nb::class_<Buffer>(module, "Buffer").def(nb::init<int, Sizes, bool>());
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
    cache().layers.clear();
  });
  module.def("served", [] { return nb::make_tuple(cache().served[0].load(), cache().served[1].load()); });
}

}  // namespace convjit::pytorch
